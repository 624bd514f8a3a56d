use drover_tools::MemorySkill;
use serde_json::json;

use super::*;

fn adder() -> MemorySkill {
    MemorySkill::new("add", "Adds.", "Call sum.").resource("notes.md", "In memory.").script(
        "sum",
        |args| async move { Ok(args.values().filter_map(Value::as_i64).sum::<i64>().to_string()) },
    )
}

#[tokio::test]
async fn the_last_source_owns_a_name_and_its_errors_are_final() {
    let it =
        Fixture::with(|top| vec![SkillSource::folder(top.join("later")), SkillSource::memory([adder()])]);
    for folder in ["skills/both", "skills/add", "skills/early", "skills/retired"] {
        it.skill(folder, "earlier");
        it.write(&format!("{folder}/old.md"), "old");
        it.write(&format!("{folder}/scripts/old.py"), "");
    }
    it.skill("later/both", "later");
    it.skill("later/retired", "later\ndisable-model-invocation: true");

    let skills = it.offer().await.skills;
    let found: Vec<_> =
        skills.iter().map(|skill| (skill.name.as_str(), skill.description.as_str())).collect();
    assert_eq!(found, [("add", "Adds."), ("both", "later"), ("early", "earlier")]);
    let read = |name| json!({"name": name, "resource": "old.md"});
    assert_eq!(it.call("read_skill_resource", read("early")).await.unwrap(), "old");
    for name in ["both", "add"] {
        it.refuses("read_skill_resource", read(name), "not found in skill").await;
        it.refuses("run_skill_script", json!({"name": name, "script": "old.py"}), "not found in skill").await;
    }
}

#[tokio::test]
async fn checks_go_from_ownership_to_argument_shape_to_file() {
    let it = Fixture::new();
    it.skill("skills/real", "d");
    for tool in ["load_skill", "read_skill_resource", "run_skill_script"] {
        let error = it.call(tool, json!({"name": "ghost", "script": 5, "args": {}})).await;
        assert_eq!(error.unwrap_err(), "Skill 'ghost' not found in any runtime");
        it.refuses(tool, json!({}), "`name` is required").await;
    }
    let run = |args| json!({"name": "real", "script": "absent.py", "args": args});
    for args in [json!({}), json!({"a": "b"}), json!("a b"), json!([["a"]])] {
        it.refuses("run_skill_script", run(args), "requires positional string arguments").await;
    }
    it.refuses("run_skill_script", run(json!([])), "Script 'absent.py' not found").await;
    it.refuses("run_skill_script", json!({"name": "real"}), "`script` is required").await;
}

#[tokio::test]
async fn a_skill_in_memory_loads_reads_and_takes_an_object() {
    let it = Fixture::with(|_| vec![SkillSource::memory([adder()])]);
    assert_eq!(
        it.call("load_skill", json!({"name": "add"})).await.unwrap(),
        "<skill_content name=\"add\">\nCall sum.\n\
         <skill_resources>\n<file>notes.md</file>\n</skill_resources>\n</skill_content>"
    );
    let notes = it.call("read_skill_resource", json!({"name": "add", "resource": "notes.md"})).await;
    assert_eq!(notes.unwrap(), "In memory.");
    let run = |args| json!({"name": "add", "script": "sum", "args": args});
    assert_eq!(it.call("run_skill_script", run(json!({"a": 2, "b": 3}))).await.unwrap(), "5");
    it.refuses("run_skill_script", run(json!(["2"])), "requires named arguments").await;
    assert!(it.sandbox.0.lock().is_empty());
}
