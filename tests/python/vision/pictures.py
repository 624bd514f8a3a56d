"""Pictures, and a question about them through each official SDK."""

import base64
import io

import anthropic
import openai

from harness import PATIENCE


def saved(image, kind="PNG", **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def on_openai(service, model, *parts, **options):
    """Each part is text, an image's bytes, or a link in a list. Gives the text, the cached tokens and all tokens."""

    def part(it):
        if isinstance(it, str):
            return {"type": "text", "text": it}
        url = it[0] if isinstance(it, list) else f"data:image/png;base64,{base64.b64encode(it).decode()}"
        return {"type": "image_url", "image_url": {"url": url}}

    client = openai.OpenAI(base_url=f"{service.http}/v1", api_key="none", max_retries=0, timeout=PATIENCE)
    messages = [{"role": "user", "content": [part(it) for it in parts]}]
    reply = client.chat.completions.create(model=model, messages=messages, **{"max_tokens": 20} | options)
    usage = reply.usage
    return reply.choices[0].message.content, usage.prompt_tokens_details.cached_tokens, usage.prompt_tokens


def on_anthropic(service, model, image, question):
    client = anthropic.Anthropic(base_url=service.http, api_key="none", max_retries=0, timeout=PATIENCE)
    source = {"type": "base64", "media_type": "image/png", "data": base64.b64encode(image).decode()}
    content = [{"type": "image", "source": source}, {"type": "text", "text": question}]
    messages = [{"role": "user", "content": content}]
    reply = client.messages.create(model=model, messages=messages, max_tokens=20)
    cached, tokens = reply.usage.cache_read_input_tokens, reply.usage.input_tokens
    assert client.messages.count_tokens(model=model, messages=messages).input_tokens == cached + tokens
    return reply.content[0].text, cached, cached + tokens
