use serde_json::json;

use super::*;

fn with_skill() -> Fixture {
    let it = Fixture::new();
    it.skill("skills/s", "d");
    it
}

#[tokio::test]
async fn loading_gives_the_body_the_folder_and_the_resources() {
    let it = Fixture::new();
    it.write("skills/s/SKILL.md", "---\ndescription: d\n---\n\nOne <b>\n\n---\nTwo\n");
    for file in ["b&w.md", "references/a.md", "scripts/run.py", ".git/HEAD", "../secret"] {
        it.write(&format!("skills/s/{file}"), "");
    }
    it.link("skills/s/leaves", "skills/secret");
    let expected = format!(
        "<skill_content name=\"s\">\nOne <b>\n\n---\nTwo\n\nSkill directory: {}/skills/s\n<skill_resources>\n\
         <file>b&amp;w.md</file>\n<file>references/a.md</file>\n</skill_resources>\n</skill_content>",
        it.top.display()
    );
    assert_eq!(it.call("load_skill", json!({"name": "s"})).await.unwrap(), expected);
}

#[tokio::test]
async fn the_listing_is_capped_but_every_resource_can_be_read() {
    let it = with_skill();
    (10..80).for_each(|number| it.write(&format!("skills/s/{number}.md"), format!(" {number}\n")));
    let content = it.call("load_skill", json!({"name": "s"})).await.unwrap();
    assert_eq!(content.matches("<file>").count(), 50);
    assert!(content.contains("20 more files") && !content.contains("79.md"));
    assert_eq!(
        it.call("read_skill_resource", json!({"name": "s", "resource": "79.md"})).await.unwrap(),
        " 79\n"
    );
}

#[tokio::test]
async fn long_texts_are_cut_with_a_note_and_can_be_read_on() {
    let it = Fixture::new();
    let file = format!("---\ndescription: d\n---\n{}", "é世x".repeat(30_000));
    it.write("skills/s/SKILL.md", &file);
    let content = it.call("load_skill", json!({"name": "s"})).await.unwrap();
    assert!(
        content.len() <= 64 << 10 && content.contains("[truncated") && content.ends_with("</skill_content>")
    );

    let mut read = String::new();
    loop {
        let arguments = json!({"name": "s", "resource": "SKILL.md", "offset": read.len()});
        let page = it.call("read_skill_resource", arguments).await.unwrap();
        assert!(page.len() <= 64 << 10);
        let Some((text, note)) = page.split_once("\n[truncated") else { break read += &page };
        read += text;
        assert!(note.ends_with(&format!("offset {}]", read.len())));
    }
    assert_eq!(read, file);
}

#[tokio::test]
async fn paths_must_stay_inside() {
    let it = with_skill();
    it.write("secret.py", "secret");
    it.write("skills/s/inside.py", "inside");
    it.write("skills/s/logo.png", b"\x89PNG\0");
    it.write("skills/s/scripts/real.py", "");
    it.link("skills/s/alias", "skills/s/inside.py");
    it.link("skills/s/scripts/alias.py", "skills/s/scripts/real.py");
    it.link("skills/s/scripts/beside.py", "skills/s/inside.py");
    for folder in ["skills/s", "skills/s/scripts"] {
        it.link(&format!("{folder}/out.py"), "secret.py");
        it.link(&format!("{folder}/up"), "");
    }
    it.skill("skills/t", "d");
    it.link("skills/t/scripts", "");

    let read = |path: &str| json!({"name": "s", "resource": path});
    let run = |path: &str| json!({"name": "s", "script": path});
    let absolute = it.top.join("skills/s/scripts/real.py").display().to_string();
    for path in ["../../secret.py", "scripts/../inside.py", &absolute, "out.py", "up/secret.py", "up/absent"]
    {
        it.refuses("read_skill_resource", read(path), "is refused").await;
        it.refuses("run_skill_script", run(path), "is refused").await;
    }
    it.refuses("run_skill_script", run("beside.py"), "outside scripts/").await;
    it.refuses("run_skill_script", json!({"name": "t", "script": "secret.py"}), "is refused").await;
    it.refuses("read_skill_resource", read("logo.png"), "binary").await;
    it.refuses("read_skill_resource", read("scripts"), "a folder").await;
    assert!(it.sandbox.0.lock().is_empty());

    assert_eq!(it.call("read_skill_resource", read("alias")).await.unwrap(), "inside");
    assert_eq!(it.call("run_skill_script", run("alias.py")).await.unwrap(), "ran");
}

#[tokio::test]
async fn a_substitute_sandbox_gets_a_bare_interpreter_and_whole_arguments() {
    let it = with_skill();
    for (script, text, interpreter) in [
        ("a.py", "", "python3"),
        ("nested/b.sh", "", "bash"),
        ("c.MJS", "", "node"),
        ("d.py", "#!/bin/sh -e\n", "sh -e"),
        ("e", "#!/usr/bin/python3\n", "python3"),
        ("f.txt", "\u{feff}#! /usr/bin/env python3\r\n", "python3"),
        ("g.py", "#!/usr/bin/env -S uv run --script\n", "uv run --script"),
        ("h", "#!/usr/bin/env -S A=1 perl\n", "env A=1 perl"),
    ] {
        it.write(&format!("skills/s/scripts/{script}"), text);
        for prefix in ["", "scripts/", "./scripts/"] {
            let arguments =
                json!({"name": "s", "script": format!("{prefix}{script}"), "args": ["a b; $(c)", 7]});
            assert_eq!(it.call("run_skill_script", arguments).await.unwrap(), "ran");
            let command = it.sandbox.0.lock().pop().unwrap();
            let (options, rest) = command.args.split_at(command.args.len() - 3);
            assert_eq!([&[command.program], options].concat().join(" "), interpreter);
            let path = it.top.join("skills/s/scripts").join(script);
            assert_eq!(rest, [path.to_str().unwrap(), "a b; $(c)", "7"]);
            assert_eq!(command.read, [it.top.join("skills/s")]);
        }
    }
    it.write("skills/s/scripts/data.csv", "");
    it.refuses("run_skill_script", json!({"name": "s", "script": "data.csv"}), "no shebang").await;
}

#[tokio::test]
async fn a_failing_script_is_an_ordinary_result() {
    let it = with_skill();
    it.write("skills/s/scripts/a.py", "");
    let result =
        it.call("run_skill_script", json!({"name": "s", "script": "a.py", "args": ["fail", "fail"]})).await;
    assert_eq!(result.unwrap(), "ran\n[exit code: 2]");
}
