use super::*;

#[tokio::test]
async fn skills_are_found_wherever_people_keep_them() {
    let it = Fixture::new();
    for folder in ["plain", "plain/inner", ".system/dotted", "a/b/c/deep", ".git/no", "x/node_modules/no"] {
        it.skill(&format!("skills/{folder}"), "d");
    }
    it.write("skills/folder/SKILL.MD", "---\nname: Not A_Legal name\ndescription: d\nlicense: MIT\n---\n");
    it.write("skills/hidden/SKILL.md", "---\ndescription: d\ndisable-model-invocation: true\n---\n");
    it.skill("store/v1", "d");
    it.skill("store/v2", "d");
    it.link("skills/linked-folder", "store/v1");
    it.link("skills/linked-file/SKILL.md", "store/v2/SKILL.md");
    it.link("skills/a/circle", "skills");

    let expected = ["Not A_Legal name", "deep", "dotted", "inner", "linked-file", "linked-folder", "plain"];
    assert_eq!(it.names().await, expected);
    assert_eq!(it.offer().await.warnings, [""; 0]);
    for name in expected {
        it.call("load_skill", serde_json::json!({"name": name})).await.unwrap();
    }
}

#[tokio::test]
async fn each_broken_skill_is_a_warning_that_names_its_file() {
    let it = Fixture::with(|top| vec![SkillSource::folder(top.join("absent"))]);
    it.skill("skills/good", "d");
    it.skill("skills/more/good", "d");
    it.write("skills/bare/SKILL.md", "---\nname: bare\n---\n");
    it.write("skills/junk/SKILL.md", "---\n{{ ]\n---\n");
    it.write("skills/huge/SKILL.md", "x".repeat(5 << 20));
    it.link("skills/gone/SKILL.md", "nowhere");
    nix::unistd::mkfifo(&it.place("skills/pipe/SKILL.md"), nix::sys::stat::Mode::S_IRWXU).unwrap();
    it.skill(&format!("skills/{}abyss", "d/".repeat(12)), "d");

    let warnings = it.offer().await.warnings;
    assert_eq!(it.names().await, ["good"]);
    let expected = [
        ("bare/SKILL.md", "no description"),
        ("junk/SKILL.md", "not valid YAML"),
        ("huge/SKILL.md", "over 4 MiB"),
        ("gone/SKILL.md", "cannot read"),
        ("pipe/SKILL.md", "not a regular file"),
        ("more/good/SKILL.md", "also named"),
        ("skills", "stopped at 10 levels"),
        ("absent", "cannot search"),
    ];
    for (file, reason) in expected {
        assert!(warnings.iter().any(|text| text.contains(file) && text.contains(reason)), "{warnings:#?}");
    }
    assert_eq!(warnings.len(), expected.len());
}

#[tokio::test]
async fn changes_on_disk_show_at_once() {
    let it = Fixture::new();
    assert!(it.names().await.is_empty());
    for description in ["first", "other"] {
        it.skill("skills/new", description);
        assert_eq!(it.offer().await.skills[0].description, description);
    }
    fs::remove_dir_all(it.top.join("skills/new")).unwrap();
    assert!(it.names().await.is_empty());
}
