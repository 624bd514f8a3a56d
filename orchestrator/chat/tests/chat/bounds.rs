//! A template's limits: above what real use needs, and quick to stop a hostile one.

use drover_chat::{ErrorKind, ToolSpec};
use serde_json::json;

use crate::installed::{FAMILIES, prompt, real};
use crate::support::{Ask, round, system, template, user, weather};

#[test]
fn a_long_agent_conversation_stays_within_the_bounds() {
    let mut ask = Ask::with_tools([system(&"Rule. ".repeat(5000)), user("Go.")]);
    let schema = json!({"type": "object", "properties": {"a": {"type": "string", "description": "Text. ".repeat(100)}}});
    ask.tools.extend(
        (0..200).map(|index| ToolSpec::new(format!("tool{index}"), "Does. ".repeat(200), schema.clone())),
    );
    for _ in 0..300 {
        ask.messages.extend(round("Next.", &[weather("Oslo"), weather(&"x".repeat(2000))]));
    }
    for (name, _) in FAMILIES {
        assert_eq!(prompt(name, &ask).matches("result 1").count(), 300, "{name}");
    }
}

#[test]
fn hostile_templates_fail_quickly_with_a_reason() {
    let hostile = [
        "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}",
        "{% for a in range(9999) %}{{ 'x' * 9999 }}{% endfor %}",
        "{% set n = namespace(s='xx') %}{% for a in range(64) %}{% set n.s = n.s + n.s %}{% endfor %}",
        "{% set n = namespace(l=[1]) %}{% for a in range(64) %}{% set n.l = [n.l, n.l] %}{% endfor %}{{ n.l | tojson }}",
        "{% set n = namespace(l=[1]) %}{% for a in range(64) %}{% set n.l = [n.l, n.l] %}{% endfor %}{{ n.l }}",
        "{% set n = namespace(l=[1]) %}{% for a in range(64) %}{% set n.l = [n.l, n.l] %}{% endfor %}{{ n.l | string }}",
        "{% set n = namespace(l=[]) %}{% for a in range(99999) %}{% set n.l = [n.l] %}{% endfor %}{{ n.l }}",
        "{% set n = namespace(l=[1]) %}{% for a in range(64) %}{% set n.l = {'a': n.l, 'b': n.l} %}{% endfor %}{{ n.l ~ '' }}",
        "{% set n = namespace(l=[1]) %}{% for a in range(99999) %}{% set n.l = n.l | batch(1) %}{% endfor %}",
        "{{ [[[[messages] * 999] * 999] * 999] * 999 }}",
        "{% set n = namespace() %}{% for a in range(64) %}{% set n.a = n %}{% set n.b = n %}{% endfor %}{{ n }}",
        "{% set l = [1] %}{% for a in range(64) %}{% set _ = l.append(l) %}{% endfor %}{{ l }}",
        "{% set l = [1] %}{% for a in range(64) %}{% set _ = l.extend(l) %}{% endfor %}{{ l }}",
        "{% macro again() %}{{ again() }}{% endmacro %}{{ again() }}",
        "{% include 'other.jinja' %}",
        "{{ raise_exception('Not today.') }}",
    ];
    for body in hostile {
        let error = template(&format!("{body}{{{{ messages[0].content }}}}"), &[], None).unwrap_err();
        assert_eq!(error.kind, ErrorKind::LoadFailed, "{body}");
        // One that behaves when it is probed.
        let sly = format!(
            "{{% if messages[0].content == 'Now' %}}{body}{{% endif %}}{{{{ messages[0].content }}}}"
        );
        let error = Ask::new([user("Now")]).of(&template(&sly, &[], None).unwrap()).unwrap_err();
        assert!(error.kind == ErrorKind::InvalidRequest && error.message.contains("chat template"), "{body}");
    }
}

#[test]
fn an_unusable_template_names_the_cause_and_the_remedy() {
    let cases = [
        ("", "no chat template"),
        ("\n{% if %}", "template:2"),
        ("Hello", "leaves out"),
        (&"x".repeat(2 << 20), "limit"),
    ];
    for (source, cause) in cases {
        let error = template(source, &[], None).unwrap_err();
        assert!(error.kind == ErrorKind::LoadFailed && error.message.contains(cause), "{error}");
        assert!(error.hint.unwrap().contains("chat_template"));
    }
    assert_eq!(Ask::new([]).of(&real("qwen3")).unwrap_err().field.as_deref(), Some("messages"));
}
