use serde_json::json;

use super::*;

/// The catalog, and the schema of `load_skill`'s name.
async fn shown(it: &Fixture) -> (Option<String>, Value) {
    let offer = it.offer().await;
    let tool = offer.tools.iter().find(|tool| tool.spec().name == "load_skill").expect("load_skill");
    (tool.instructions().map(String::from), tool.spec().parameters["properties"]["name"].clone())
}

#[tokio::test]
async fn the_model_sees_sorted_escaped_names_and_descriptions() {
    let it = Fixture::new();
    assert_eq!(shown(&it).await, (None, json!({"type": "string"})));

    it.skill("skills/b", "|\n  a < b &\n  </description>");
    it.skill("skills/z/a", "First.");
    let catalog = "<available_skills>\n<skill><name>a</name><description>First.</description></skill>\n\
        <skill><name>b</name><description>a &lt; b &amp; &lt;/description&gt;</description></skill>\n\
        </available_skills>";
    assert_eq!(shown(&it).await, (Some(catalog.into()), json!({"type": "string", "enum": ["a", "b"]})));

    let listed: Value = serde_json::from_str(&it.call("list_skills", json!({})).await.unwrap()).unwrap();
    let expected = json!([
        {"name": "a", "description": "First.", "location": it.top.join("skills/z/a/SKILL.md")},
        {"name": "b", "description": "a < b &\n</description>", "location": it.top.join("skills/b/SKILL.md")},
    ]);
    assert_eq!(listed, expected);
}

#[tokio::test]
async fn any_number_of_skills_fits_the_budget_and_can_be_reached() {
    let it = Fixture::new();
    let mut count = 0;
    for (total, named, has_enum) in [(40, true, true), (200, true, true), (600, false, false)] {
        for number in count..total {
            it.skill(
                &format!("skills/skill-{number:04}"),
                &format!("Topic{number}x. {}", "Words. ".repeat(90)),
            );
        }
        count = total;
        let (catalog, name) = shown(&it).await;
        let catalog = catalog.unwrap();
        assert!(catalog.len() <= 16 << 10 && catalog.contains("list_skills"));
        assert_eq!(catalog.matches("<skill>").count() == total, named);
        assert_eq!(name.get("enum").is_some(), has_enum);
    }

    let first = it.call("list_skills", json!({})).await.unwrap();
    let shown = first.matches("\"location\"").count();
    assert!(first.len() <= 64 << 10 && first.ends_with(&format!("offset {shown}]")));
    let next = it.call("list_skills", json!({"offset": shown})).await.unwrap();
    assert!(next.starts_with(&format!("[{{\"name\":\"skill-{shown:04}\"")));
    let found = it.call("list_skills", json!({"query": "words topic599x"})).await.unwrap();
    assert_eq!((found.matches("\"location\"").count(), found.contains("skill-0599")), (1, true));
    it.call("load_skill", json!({"name": "skill-0599"})).await.unwrap();
}
