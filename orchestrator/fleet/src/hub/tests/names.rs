use std::path::{Path, PathBuf};

use crate::hub::{Error, HubName, Settings, choose};

#[test]
fn names_are_parsed_and_paths_are_not() {
    for (text, expected) in [
        ("Qwen/Qwen3-0.6B", Some("Qwen/Qwen3-0.6B")),
        ("hf:a/b:ud-q4_k_xl", Some("a/b:UD-Q4_K_XL")),
        ("https://huggingface.co/a/b", Some("a/b")),
        ("hf:a/b.gguf", Some("a/b.gguf")),
        ("models/b.gguf", None),
    ] {
        assert_eq!(HubName::parse(text).map(|name| name.to_string()).as_deref(), expected);
    }
    for text in
        ["b", "./b", "../b", "~/b", "/a/b", "a/b/c", "a/..", "a/b:", "a/b:../c", "a--b/c", "a/b?c", "a/ b"]
    {
        assert_eq!(HubName::parse(text), None, "{text}");
    }
}

#[test]
fn a_quantization_is_chosen_from_the_names_that_publishers_use() {
    let check = |files: &str, wanted: Option<&str>, expected: &str| {
        let all = choose::variants(files.split(' '));
        match choose::pick("o/r", &all, wanted) {
            Ok(found) => {
                assert_eq!(format!("{} {}", found.tag, found.path), expected);
                assert_eq!(choose::pick("o/r", &all, Some(&found.tag)).unwrap(), found);
            }
            Err(error) => assert_eq!(error.hint(), expected),
        }
    };
    check("m-Q8_0.gguf m-Q4_K_M.gguf m-IQ4_XS.gguf", None, "Q4_K_M m-Q4_K_M.gguf");
    check("mmproj-Q4_K_M.gguf mtp-m-Q4_K_M.gguf m.Q8_0.gguf m.f16.gguf", None, "Q8_0 m.Q8_0.gguf");
    check("m-bf16.gguf m-f16.gguf", Some("F16"), "F16 m-f16.gguf");
    check("m-IQ4_K.gguf m-Q4_K_M.gguf", Some("Q4_K"), "it has IQ4_K, Q4_K_M");
    check("m-UD-Q4_K_XL.gguf m-Q2_K.gguf", Some("Q4_K_XL"), "UD-Q4_K_XL m-UD-Q4_K_XL.gguf");
    check("m-UD-Q2_K.gguf m-Q2_K.gguf", Some("Q2_K"), "Q2_K m-Q2_K.gguf");
    check("Q6_K/m-00002-of-00002.gguf", None, "Q6_K Q6_K/m-00001-of-00002.gguf");
    check("m-q4_0-00001-of-00002.gguf m-q4_0.gguf", None, "Q4_0 m-q4_0.gguf");
    check("gemma_E2B_q4_0-it.gguf", None, "Q4_0 gemma_E2B_q4_0-it.gguf");
    check("model.gguf README.md", None, "MODEL model.gguf");
    check("a-Q4_0.gguf b-Q4_0.gguf", None, "write o/r: and one of A-Q4_0, B-Q4_0");
    check("a-Q4_0.gguf b-Q4_0.gguf", Some("B-Q4_0.GGUF"), "B-Q4_0 b-Q4_0.gguf");
}

fn resolve(env: &[(&str, &str)], home: Option<&str>) -> Result<Settings, Error> {
    let lookup = |name: &str| env.iter().find(|(key, _)| *key == name).map(|(_, value)| value.to_string());
    Settings::resolve(None, lookup, home.map(PathBuf::from))
}

#[test]
fn the_cache_is_where_the_environment_puts_it() {
    let env = [("HF_HUB_CACHE", "/a"), ("HF_HOME", "~/b"), ("XDG_CACHE_HOME", "/c"), ("HF_HOME", "")];
    for (skip, expected) in
        ["/a", "/h/b/hub", "/c/huggingface/hub", "/h/.cache/huggingface/hub"].iter().enumerate()
    {
        assert_eq!(resolve(&env[skip..], Some("/h")).unwrap().cache, Path::new(expected));
    }
    assert_eq!(resolve(&env, None).unwrap().cache, Path::new("/a"));
    assert!(matches!(resolve(&[], None), Err(Error::NoHome)));

    let settings =
        resolve(&[("HF_HUB_OFFLINE", "True"), ("HF_TOKEN", "t"), ("HF_HOME", "/b")], None).unwrap();
    assert!(settings.offline);
    assert_eq!((settings.token, settings.token_file), (Some("t".into()), Some("/b/token".into())));
}
