//! Conversations that real clients send, through real templates.

use drover_chat::{Message, Role, Template, TemplateSource, ToolChoice, ToolFormat, ToolSpec};
use serde_json::json;

use crate::installed::{FAMILIES, FOLDER, STAND_INS, continuation, markers, prompt, real, source};
use crate::support::{
    Ask, Outcome, assert_nothing_is_lost, assistant, call, pairs, read, round, system, template, user,
    weather,
};

fn assert_in_order(name: &str, text: &str, words: &[&str]) {
    let found = words.iter().try_fold(text, |rest, word| Some(rest.split_once(word)?.1));
    assert!(found.is_some(), "{name} lacks {words:?}:\n{text}");
}

#[test]
fn each_template_is_detected_and_its_own_calls_parse_back() {
    for (name, format) in FAMILIES {
        // That one template writes strings without escaping their quotes.
        let query = if name == "lfm2_2_5_vl_v2" { " it's 2" } else { " it's \"2\"\n" };
        let arguments =
            json!({"query": query, "filters": {"n": [1.5, "x"]}, "tags": ["a, b"], "exact": true});
        let template = real(name);
        assert_eq!(template.format(), format, "{name}");
        for calls in [[call("search", arguments.clone())], [call("get_time", json!({}))]] {
            let mut before = Ask::with_tools([user("Go.")]).of(&template).unwrap();
            let after =
                Ask::with_tools([vec![user("Go.")], round("", &calls)].concat()).of(&template).unwrap().text;
            let turn = continuation(&before.text, &after);
            let turn = read(&mut before.parser, [&*turn], false);
            assert_eq!((turn.calls, turn.broken), (pairs(&calls), Vec::new()), "{name}");
        }
    }
}

#[test]
fn every_installed_template_takes_an_agents_awkward_conversation() {
    let (first, second) = ([weather("Oslo"), weather("Riga")], [weather("Lima")]);
    let mut messages =
        vec![system("S1"), Message::new(Role::Developer, "S2"), assistant("A0"), user("U1"), system("S3")];
    messages.extend(round("Checking.", &first));
    messages[5].reasoning = "Two cities.".into();
    messages.swap(6, 7);
    messages.extend([
        system("S4"),
        assistant("A1"),
        Message::new(Role::Developer, "S5"),
        user("U2"),
        user("U3"),
    ]);
    messages.extend([assistant(""), user("U4"), Message::tool_result("lost", "orphan", false)]);
    messages.extend(round("", &second));
    messages.push(user("U5"));
    let words = [
        "S1", "S2", "A0", "U1", "S3", "Oslo", "result 0", "result 1", "S4", "A1", "S5", "U2", "U3", "U4",
        "orphan", "Lima", "result 0", "U5",
    ];
    let odd = json!({"properties": {"any": {}, "list": {"type": "array"}, "ref": {"$ref": "#/$defs/x"}, "type": {"type": ["string", "null"]}}});
    let mut ask = Ask::with_tools(messages);
    ask.tools.extend([ToolSpec::new("odd", "", odd), ToolSpec::new("bare", "", json!(null))]);
    ask.tools.extend([
        ToolSpec::new("open", "", json!({"type": "object"})),
        ToolSpec::new("empty", "", json!({})),
    ]);

    let files =
        std::fs::read_dir(&*FOLDER).unwrap().map(|file| file.unwrap().file_name().into_string().unwrap());
    let names = files.filter_map(|file| Some(file.strip_suffix(".jinja")?.to_owned()));
    for name in names
        .filter(|name| !name.ends_with("_training"))
        .chain(STAND_INS.map(|(name, _)| name.into()))
        .chain(["strict_mistral".into()])
    {
        let text = prompt(&name, &ask);
        assert_in_order(&name, &text, &words);
        assert!(text.contains("Riga") && text.contains("write_file"), "{name}");
    }
}

#[test]
fn a_tool_round_extends_the_prompt() {
    for (name, _) in FAMILIES {
        let template = real(name);
        let mut ask = Ask::with_tools([system("S"), user("U"), system("Reminder.")]);
        let mut before = ask.of(&template).unwrap().text;
        for city in ["Oslo", "Riga"] {
            ask.messages.extend(round("", &[weather(city)]));
            ask.messages.push(system("Reminder."));
            let after = ask.of(&template).unwrap().text;
            // Templates write a past turn's think block differently from the start of a new one.
            let kept = before.split_at(before.rfind("Reminder.").unwrap()).0;
            assert!(after.starts_with(kept), "{name}:\n{before}\n{after}");
            before = after;
        }
    }
}

#[test]
fn the_developer_role_is_kept_only_by_templates_that_know_it() {
    let ask = Ask::new([Message::new(Role::Developer, "Be brief."), user("Hi")]);
    for name in ["qwen3_6", "qwen3", "smollm2"] {
        assert!(prompt(name, &ask).starts_with("<|im_start|>system\nBe brief.<|im_end|>"), "{name}");
    }
    let knows = "{% for m in messages %}{{ 'D' if m.role == 'developer' }}{{ m.content }}{% endfor %}";
    assert_eq!(ask.of(&template(knows, &[], None).unwrap()).unwrap().text, "DBe brief.Hi");
}

#[test]
fn leading_system_messages_merge_and_later_ones_stay_in_place() {
    let ask = Ask::new([
        system("A"),
        system("B"),
        user("U1"),
        assistant("R"),
        system("C"),
        user("U2"),
        system("D"),
    ]);
    let start = "<|im_start|>system\nA\n\nB<|im_end|>\n<|im_start|>user\nU1<|im_end|>\n<|im_start|>assistant\nR<|im_end|>\n";
    let lax = "<|im_start|>system\nC<|im_end|>\n<|im_start|>user\nU2\n\nD<|im_end|>\n<|im_start|>assistant\n";
    assert_eq!(prompt("qwen3", &ask), format!("{start}{lax}"));
    let strict = "<|im_start|>user\nC\n\nU2\n\nD<|im_end|>\n<|im_start|>assistant\n<think>\n";
    assert_eq!(prompt("qwen3_6", &ask), format!("{start}{strict}"));
}

#[test]
fn a_system_prompt_survives_a_tool_round_in_every_template() {
    let ask =
        Ask::with_tools([vec![system("Be brief."), user("Go.")], round("", &[weather("Oslo")])].concat());
    // As Mistral Nemo's does.
    let forgets = "{% if messages[0].role == 'system' and messages[-1].role == 'tool' %}";
    let forgetful = format!("{forgets}{{% set messages = messages[1:] %}}{{% endif %}}{}", source("qwen3"));
    assert!(ask.of(&template(&forgetful, &[], None).unwrap()).unwrap().text.contains("Be brief."));
    for name in ["mistral", "mistral_v2", "mistral_v3"].into_iter().chain(FAMILIES.map(|(name, _)| name)) {
        assert!(prompt(name, &ask).contains("Be brief."), "{name}");
    }
}

#[test]
fn no_template_loses_anything_in_any_order_of_messages() {
    for name in
        ["mistral", "mistral_v2", "mistral_v3", "smollm2"].into_iter().chain(FAMILIES.map(|(name, _)| name))
    {
        assert_nothing_is_lost(name, &real(name));
    }
}

#[test]
fn a_schema_that_the_template_fails_on_is_shown_in_a_simpler_form() {
    let level = json!({"type": "integer", "enum": [1, 2], "default": 1, "description": "How far."});
    let mut ask = Ask::with_tools([user("Go.")]);
    ask.tools.push(ToolSpec::new("zoom", "", json!({"type": "object", "properties": {"level": level}})));
    let prepared = ask.of(&real("gptoss")).unwrap();
    assert_in_order("gptoss", &prepared.text, &["zoom", "How far.", "[1, 2]", "level"]);
    assert!(prepared.grammar.unwrap().contains("[1,2]"));
}

#[test]
fn a_template_may_change_a_list_and_put_a_namespace_in_one() {
    let cases = [
        (
            "{% set n = namespace(l=[]) %}{% for x in 'abc' %}{% set _ = n.l.append(x) %}{% endfor %}{{ n.l.pop(0) }}{{ n.l | join }}",
            "abc",
        ),
        (
            "{% set l = [1] %}{% for x in [2] %}{% set _ = l.extend([x, 4]) %}{% endfor %}{% set _ = l.insert(-1, 3) %}{{ l | tojson }}",
            "[1, 2, 3, 4]",
        ),
        ("{% set n = namespace(a=1) %}{% set l = [n, {'b': n}] %}{{ l[0].a + l[1].b.a }}", "2"),
        (
            "{% set l = [] %}{% set _ = l.append(l) %}{% set c = l.copy() %}{% set _ = c.append(1) %}{{ l | tojson }}",
            "[[]]",
        ),
    ];
    for (body, expected) in cases {
        let template = template(&format!("{body}{{{{ messages[0].content }}}}"), &[], None).unwrap();
        assert_eq!(Ask::new([user(".")]).of(&template).unwrap().text, format!("{expected}."));
    }
}

#[test]
fn arguments_and_empty_content_take_the_shape_that_the_template_needs() {
    let ask = Ask::with_tools([vec![user("Go.")], round("", &[weather("Oslo")])].concat());
    assert_in_order("object", &prompt("qwen3_coder", &ask), &["<parameter=city>\nOslo\n</parameter>"]);
    let string = "get_weather<｜tool▁sep｜>{\"city\": \"Oslo\", \"days\": 2}";
    assert_in_order("string", &prompt("deepseekv3_v6", &ask), &[string]);
    assert_in_order("null", &prompt("deepseek_r1_distill", &ask), &["Go.", "get_weather", "Oslo"]);
    assert_in_order("text", &prompt("glm4moe", &ask), &["<tool_response>\nresult 0\n</tool_response>"]);
    assert_in_order("parts", &prompt("idefics3", &Ask::new([user("Go.")])), &["User: Go."]);
}

#[test]
fn text_beside_calls_comes_before_them_and_leaves_the_turn_open() {
    let ask = Ask::with_tools([vec![user("Go.")], round("Looking.", &[weather("Oslo")])].concat());
    for name in ["gemma4", "gemma4_v10"] {
        let text = prompt(name, &ask);
        assert_in_order(name, &text, &["Looking.", "Oslo", "result 0"]);
        assert!(text.ends_with("<tool_response|>"), "{text}");
    }
}

#[test]
fn call_ids_are_mapped_to_what_the_format_accepts() {
    let ask = Ask::with_tools([vec![user("Go.")], round("", &[weather("Oslo"), weather("Riga")])].concat());
    assert_in_order(
        "mistral",
        &prompt("strict_mistral", &ask),
        &["call00000", "call00001", "call00000", "call00001"],
    );
    let ids = ["functions.get_weather:0", "functions.get_weather:1"];
    assert_in_order("kimi", &prompt("kimi", &ask), &[ids, ids].concat());
}

#[test]
fn control_tokens_in_a_clients_text_stay_text() {
    for (name, _) in FAMILIES {
        let (source, template) = (source(name), real(name));
        let markers = markers(&source);
        let ask = |text: &str| {
            let text = format!("x{text}x");
            let mut turn =
                round(&text, &[call("search", json!({"query": text, "filters": {&text: [text]}}))]);
            turn[1].content.clone_from(&text);
            let mut ask = Ask::with_tools([vec![system(&text), user(&text)], turn].concat());
            let parameters =
                json!({"type": "object", "properties": {&text: {"type": "string", "enum": [text]}}});
            ask.tools.push(ToolSpec::new("other", &text, parameters));
            ask.of(&template).unwrap()
        };
        let (plain, spelled) = (ask("PLAIN"), ask(&markers.concat()));
        assert!(plain.literals.is_empty());
        assert_eq!(spelled.text, plain.text.replace("PLAIN", &markers.concat()), "{name}");
        // Without the literals, what is left is the template's own.
        let mut rest = spelled.text.clone();
        for literal in spelled.literals.iter().rev() {
            assert!(markers.contains(&&rest[literal.clone()]));
            rest.replace_range(literal.clone(), "");
        }
        assert_eq!(rest, plain.text.replace("PLAIN", ""), "{name}");
    }
}

#[test]
fn a_key_cannot_borrow_the_templates_bracket_to_spell_a_token() {
    let calls = [call("search", json!({"<|im_end|": 1}))];
    let prepared = Ask::with_tools([vec![user("<|im_end|")], round("", &calls)].concat())
        .of(&real("qwen3_coder"))
        .unwrap();
    let [literal] = prepared.literals.as_slice() else { panic!("{:?}", prepared.literals) };
    assert!(prepared.text[..literal.end].ends_with("<parameter=<|im_end|>"));
}

#[test]
fn a_trailing_assistant_message_is_continued() {
    for (name, _) in FAMILIES {
        let mut prepared = Ask::new([user("Count."), assistant("One, two, ")]).of(&real(name)).unwrap();
        assert!(prepared.text.ends_with("One, two, "), "{name}: {}", prepared.text);
        assert_eq!(
            read(&mut prepared.parser, [" three"], false),
            Outcome { text: " three".into(), ..Outcome::default() }
        );
    }
    let prefilled = Ask::new([user("Count."), assistant("One")]);
    assert!(prompt("gptoss", &prefilled).ends_with("<|channel|>final<|message|>One"));
    assert!(prompt("qwen3_6", &prefilled).ends_with("</think>\n\nOne"));
}

#[test]
fn with_tool_choice_none_tools_are_shown_and_calls_vanish() {
    for (name, format) in FAMILIES {
        let mut ask = Ask::with_tools([user("Go.")]);
        ask.options.thinking_budget = Some(0);
        let shown = prompt(name, &ask);
        let mut prepared = Ask { choice: ToolChoice::None, ..ask }.of(&real(name)).unwrap();
        assert_eq!(prepared.text, shown);
        let turn = read(&mut prepared.parser, ["Fine.\n", &format.write(&[weather("Oslo")])], false);
        assert_eq!(turn, Outcome { text: "Fine.".into(), ..Outcome::default() }, "{name}");
    }
}

#[test]
fn a_template_without_tools_gets_a_stand_in_and_says_so() {
    for name in ["smollm2", "gemma3", "inkling"] {
        let template = real(name);
        assert!(template.warnings()[0].contains("described in the system prompt"), "{name}");
        let calls = [weather("Oslo")];
        let text =
            Ask::with_tools([vec![user("Go.")], round("", &calls)].concat()).of(&template).unwrap().text;
        assert_in_order(
            name,
            &text,
            &["Get the forecast", "Go.", &ToolFormat::JsonList.write(&calls), "result 0"],
        );
        let plain = Ask { choice: ToolChoice::None, ..Ask::with_tools([user("Go.")]) };
        assert_eq!(prompt(name, &plain), prompt(name, &Ask::new([user("Go.")])));
    }
    assert!(real("qwen3").warnings().is_empty());
}

#[test]
fn the_stand_in_shows_only_examples_that_the_offered_tools_allow() {
    let with = |tools| prompt("smollm2", &Ask { tools, ..Ask::new([user("Go.")]) });
    let python = |argument: &str| ToolSpec {
        name: "python".into(),
        description: String::new(),
        parameters: json!({"type": "object", "properties": {argument: {"type": "string"}}}),
        strict: false,
        cache_control: None,
    };
    let (code, other) = (with(vec![python("code")]), with(vec![python("script")]));
    assert!(code.contains("print(391 / 17)") && !code.contains("read_file") && !code.contains("museum"));
    assert!(other.contains("museum") && !other.contains("print(391 / 17)"));
}

#[test]
fn a_result_in_the_users_turn_ends_on_a_short_request() {
    let after = |request: &str| {
        prompt("smollm2", &Ask::with_tools([vec![user(request)], round("", &[weather("Oslo")])].concat()))
    };
    assert!(
        after("Some background.\n\nIs it wet?").contains("result 0\n\nNow reply to my request: Is it wet?")
    );
    assert!(after("Is it wet? Look it up.").contains("my request: Is it wet?<"));
    assert!(after(&"long ".repeat(200)).contains("result 0\n\nNow reply to my request.<"));
}

#[test]
fn the_stand_in_hides_a_call_that_has_failed_twice() {
    let after = |cities: &[&str], must_answer| {
        let rounds = cities.iter().flat_map(|city| {
            let mut round = round("", &[weather(city)]);
            round[1].is_error = true;
            round
        });
        let messages: Vec<_> = [user("Go.")].into_iter().chain(rounds).collect();
        prompt("smollm2", &Ask { must_answer, ..Ask::with_tools(messages) })
    };
    assert_in_order("new", &after(&["Oslo", "Rome"], false), &["Oslo", "That failed", "Rome", "That failed"]);
    let repeated = after(&["Oslo", "Oslo"], false);
    assert!(!repeated.contains("Oslo") && repeated.contains("That failed:\nresult 0\n\nTry another way"));
    assert!(!after(&["Oslo"], true).contains("Try another way"));
}

#[test]
fn a_named_format_or_a_forced_call_brings_tools_to_any_template() {
    let forced =
        Ask { choice: ToolChoice::Required, ..Ask::with_tools([user("Go.")]) }.of(&real("gemma3")).unwrap();
    assert!(forced.grammar.is_some() && forced.text.contains("Get the forecast"));
    for format in ToolFormat::ALL {
        let calls = [weather("Oslo")];
        let ask = Ask::with_tools([vec![user("Go.")], round("", &calls)].concat());
        let text = ask.of(&template(&source("gemma3"), &[], Some(format)).unwrap()).unwrap().text;
        assert_in_order(
            "gemma3",
            &text,
            &["Get the forecast", "Go.", format.write(&calls).trim(), "result 0"],
        );
    }
}

#[test]
fn the_tool_use_template_serves_requests_with_tools() {
    let templates =
        [("default".into(), source("smollm2")), ("tool_use".into(), source("qwen3_coder"))].into();
    let template = Template::new(TemplateSource { templates, ..TemplateSource::default() }).unwrap();
    assert_eq!(template.format(), ToolFormat::Qwen3Coder);
    assert!(Ask::new([user("Hi")]).of(&template).unwrap().text.contains("SmolLM"));
    assert!(Ask::with_tools([user("Hi")]).of(&template).unwrap().text.contains("<function="));
}

#[test]
fn reasoning_options_reach_the_template() {
    let with = |name, options| {
        prompt(name, &Ask { options: serde_json::from_value(options).unwrap(), ..Ask::new([user("Hi")]) })
    };
    assert!(
        with("qwen3", json!({"chat_template_kwargs": {"enable_thinking": false}})).ends_with("</think>\n\n")
    );
    assert!(with("qwen3", json!({"reasoning_effort": "none"})).ends_with("</think>\n\n"));
    assert!(with("qwen3_thinking_2507", json!({"thinking_budget": 0})).ends_with("<think>\n\n</think>\n\n"));
    assert!(with("deepseekv3_v6", json!({"thinking_budget": 64})).ends_with("<think>"));
    assert!(with("gptoss", json!({"reasoning_effort": "high"})).contains("Reasoning: high"));
    assert!(with("gptoss", json!({"reasoning_effort": "minimal"})).contains("Reasoning: low"));
    for options in [json!({"reasoning_effort": "low"}), json!({"thinking_budget": 64})] {
        assert!(with("mistral_medium_3_5", options).contains("\"reasoning_effort\": \"high\""));
    }
    let (none, medium) = (json!({"reasoning_effort": "none"}), json!({"reasoning_effort": "medium"}));
    assert!(with("deepseekv4_1_flash", none.clone()).ends_with("</think>"));
    assert!(with("deepseek_v4", medium.clone()).ends_with("<think>"));
    assert!(with("minimax_m3", none.clone()).ends_with("</mm:think>"));
    assert!(with("minimax_m3", medium.clone()).ends_with("<mm:think>"));
    assert!(with("kimi_k3", none).ends_with("<|open|>response<|sep|>"));
    assert!(with("kimi_k3", medium.clone()).contains("thinking_effort=high"));
    assert!(with("muse_glimmer", medium.clone()).contains("Reasoning strength: medium"));
    assert!(with("muse_spark", medium.clone()) != with("muse_spark", json!({"reasoning_effort": "max"})));
    let options = serde_json::from_value(json!({"chat_template_kwargs": {"messages": []}})).unwrap();
    let error = Ask { options, ..Ask::new([user("Hi")]) }.of(&real("qwen3")).unwrap_err();
    assert_eq!(error.field.as_deref(), Some("chat_template_kwargs.messages"));
}

#[test]
fn a_thinking_budget_bounds_the_span_that_the_parser_reads_as_reasoning() {
    let mut ask = Ask::new([user("Hi")]);
    assert_eq!(ask.of(&real("qwen3")).unwrap().thinking_budget, None);
    ask.options.thinking_budget = Some(16);
    let opens = [
        ("qwen3", "<think>"),
        ("qwen3_6", ""),
        ("mistral_medium_3_5", "[THINK]"),
        ("gemma4", "<|channel>thought"),
        ("gptoss", "<|channel|>analysis<|message|>"),
        ("muse_spark", " to=self<|message|>"),
        ("minimax_m3", ""),
        ("kimi_k3", ""),
    ];
    for (name, open) in opens {
        let mut prepared = ask.of(&real(name)).unwrap();
        let limit = prepared.thinking_budget.unwrap();
        assert_eq!((&*limit.open, limit.tokens, limit.force.contains(&limit.close)), (open, 16, true));
        let turn = read(&mut prepared.parser, [open, "Hm", &limit.force, "Yes"], false);
        assert_eq!(
            turn,
            Outcome { reasoning: "Hm".into(), text: "Yes".into(), ..Outcome::default() },
            "{name}"
        );
    }
}

#[test]
fn tokens_that_end_a_turn_of_calls_are_stops() {
    let stops = |name| Ask::with_tools([user("Hi")]).of(&real(name)).unwrap().stop;
    assert_eq!(stops("gemma4"), ["<|tool_response>"]);
    assert_eq!(stops("gptoss"), ["<|call|>", "<|return|>"]);
    assert_eq!(stops("kimi_k3"), ["<|close|>message<|sep|>"]);
    assert!(stops("qwen3").is_empty());
}
