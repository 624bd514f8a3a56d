//! Every template that llama.cpp carries, which is too much to download for each run.

use crate::installed::{PEER_FOLDER, markers};
use crate::support::{Ask, assert_nothing_is_lost, pairs, parser, read, round, template, user, weather};

/// They speak or translate, or need variables that only their makers' servers give.
const NOT_FOR_CHAT: [&str; 3] = ["-tts", "translategemma", "firefunction"];

#[test]
#[ignore = "needs llama.cpp's source: run `make test-templates`"]
fn each_of_llama_cpps_templates_loses_nothing_and_reads_its_own_calls() {
    let files = std::fs::read_dir(PEER_FOLDER.as_ref().unwrap()).unwrap().map(|file| file.unwrap().path());
    let mut files: Vec<_> = files.filter(|file| file.extension().is_some_and(|it| it == "jinja")).collect();
    files.sort();
    for file in files {
        let (name, source) =
            (file.file_stem().unwrap().to_str().unwrap(), std::fs::read_to_string(&file).unwrap());
        let loaded = template(&source, &markers(&source), None);
        if NOT_FOR_CHAT.iter().any(|part| name.contains(part)) {
            println!("not for chat  {name}");
            continue;
        }
        let template = loaded.unwrap_or_else(|error| panic!("{name}: {error}"));
        assert_nothing_is_lost(name, &template);
        let calls = [weather("Oslo")];
        let whole =
            Ask::with_tools([vec![user("Go.")], round("", &calls)].concat()).of(&template).unwrap().text;
        let turn = whole.split_once("Go.").unwrap().1.split_once("result 0").unwrap().0;
        let own = read(&mut parser(template.format()), [turn], false);
        // Where the template writes no calls, Drover does.
        assert!(
            own.calls == pairs(&calls) || turn.contains(&template.format().write(&calls)),
            "{name}: {turn}"
        );
        println!("{:13} {name}", template.format());
    }
}
