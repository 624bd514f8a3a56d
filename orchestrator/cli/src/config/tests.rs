use std::fs;
use std::time::Duration;

use drover_chat::KeepAlive;

use super::*;

fn load(bytes: impl AsRef<[u8]>) -> Result<(Config, tempfile::TempDir)> {
    let folder = tempfile::tempdir().unwrap();
    fs::create_dir_all(folder.path().join("models/small")).unwrap();
    fs::write(folder.path().join("config.toml"), bytes).unwrap();
    Ok((Config::load(Some(&folder.path().join("config.toml")))?, folder))
}

#[test]
fn the_example_in_the_manual_loads() {
    let manual = include_str!("../../../../docs/config.md");
    let example = manual.split("```toml\n").nth(1).and_then(|rest| rest.split("```").next()).unwrap();
    let (config, _) = load(example).unwrap();
    assert!(config.models.contains_key(&config.default_model.unwrap()));
}

#[test]
fn it_reads_what_windows_editors_save() {
    let text = "\u{feff}[models.a]\r\nsource = \"~/é.gguf\"\r\nkeep_alive = \"2m\"\r\n";
    let utf16: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [text.as_bytes(), &utf16] {
        let (config, _) = load(bytes).unwrap();
        assert_eq!(config.models["a"].source, Source::Path(std::env::home_dir().unwrap().join("é.gguf")));
        assert_eq!(config.models["a"].keep_alive, Some(KeepAlive::For(Duration::from_secs(120))));
    }
}

#[test]
fn paths_start_from_the_config_and_programs_from_the_path() {
    let (config, folder) = load(
        r#"
        models.local = { source = "models/small", adapter = "./lora" }
        models.hub = { source = "owner/repo:Q4_K_M" }
        tools = { python = "venv/bin/python", write = ["work"] }
        mcp.notes = { command = "notes-server" }
        "#,
    )
    .unwrap();
    assert_eq!(config.models["local"].source, Source::Path(folder.path().join("models/small")));
    assert_eq!(config.models["local"].adapter, Some(folder.path().join("lora")));
    assert!(matches!(config.models["hub"].source, Source::Hub(_)));
    assert_eq!(config.tools.python, folder.path().join("venv/bin/python"));
    assert_eq!(config.tools.write, [folder.path().join("work")]);
    assert_eq!(config.mcp["notes"].command, Some("notes-server".into()));
}

#[test]
fn keep_alive_takes_seconds_and_forever() {
    let seconds = |count| KeepAlive::For(Duration::from_secs(count));
    for (text, expected) in [
        ("0", seconds(0)),
        ("\"90\"", seconds(90)),
        ("-1", KeepAlive::Forever),
        ("\"forever\"", KeepAlive::Forever),
    ] {
        assert_eq!(load(format!("fleet.keep_alive = {text}")).unwrap().0.fleet.keep_alive, expected);
    }
}

#[test]
fn mistakes_name_the_line_and_the_remedy() {
    for (text, expected) in [
        ("[models.a]\nsource = 'x'\ncontxt = 9", &["line 3", "`contxt`", "did you mean `context`"][..]),
        ("\n[sever]", &["line 2", "did you mean `server`"]),
        (
            "[models.a]\nsource = 'x'\n[models.a.defaults]\nnudge_tool_call = true",
            &["line 4", "`nudge_tool_calls`"],
        ),
        ("[models.a]\nsource = 'x'\n[models.a.defaults]\ntop_p = 3", &["line 4", "top_p"]),
        ("[models.a]\nsource = 'x'\ntool_format = 'hermse'", &["line 3", "hermes"]),
        ("[models.a]\nsource = 'x'\n\nparallel = 0", &["line 4", "from 1 to 128"]),
        ("[models.a]\nsource = 'x'\ncontext = 4096\ncache_tokens = 100", &["line 4", "from 4096"]),
        ("[models.a]\nsource = 'x'\nkeep_alive = 'soon'", &["line 3", "\"10m\""]),
        ("[models.a]\ncontext = 4096", &["line 1", "`source`"]),
        ("[models.a]\nsource = 'x'\ncontext = '4096'", &["line 3", "without quotes"]),
        ("[server]\ndefault_model = 'a'", &["line 2", "above the first"]),
        ("http = 'a:1'", &["under [server]"]),
        ("[models.a]\nsource = 'x'\ntemperature = 0.5", &["under [models.NAME.defaults]"]),
        ("[models.qwen2.5]\nsource = 'x'", &["in quotes"]),
        ("[server]\nport = 80", &["HOST:PORT"]),
        ("[server]\nzebra = 1", &["hint: here it can be http"]),
        ("[server]\nhttp = '7430'", &["line 2", "HOST:PORT"]),
        ("[server]\nmax_request_memory = 2", &["line 2", "1 MiB"]),
        ("[server]\nmax_connections = '9'", &["a whole number", "without quotes"]),
        ("[server]\napi_keys = 'k'", &["a list"]),
        ("[server]\nlog_prompts = True", &["lower case"]),
        ("[server]\nstate_dir = '$HOME/state'", &["variable", "use ~"]),
        ("```toml\n[server]\n```", &["line 1", "Markdown"]),
        ("default_model = “a”", &["line 1", "straight quotes"]),
        (
            "models.a = { source = 'x', aliases = ['q'] }\nmodels.b = { source = 'x', aliases = ['q'] }",
            &["line 2", "both"],
        ),
    ] {
        let error = format!("{:#}", load(text).err().unwrap());
        assert!(expected.iter().all(|part| error.contains(part)), "{text}: {error}");
    }
}

#[test]
fn an_error_never_shows_a_key() {
    for text in ["[server]\napi_keys = \"sk-secret\"", "[server]\napi_keys = [sk-secret]"] {
        let error = format!("{:#}", load(text).err().unwrap());
        assert!(error.contains("line 2") && !error.contains("sk-secret"), "{error}");
    }
}

#[test]
fn a_key_file_adds_keys_and_may_not_be_empty() {
    let (config, folder) = load("server = { api_keys = ['a'], api_keys_file = 'keys' }").unwrap();
    fs::write(folder.path().join("keys"), "\u{feff}# the team\r\nb\r\n\r\n c \r\n").unwrap();
    assert_eq!(config.server.api_keys().unwrap(), ["a", "b", "c"]);
    fs::write(folder.path().join("keys"), "# nobody\n").unwrap();
    assert!(config.server.api_keys().unwrap_err().to_string().contains("holds no keys"));
    for (text, cause) in [("a\nb # mine", "a line of its own"), ("a\n${API_KEY}", "a variable")] {
        fs::write(folder.path().join("keys"), text).unwrap();
        let error = format!("{:#}", config.server.api_keys().unwrap_err());
        assert!(error.contains("keys, line 2") && error.contains(cause), "{error}");
    }
}
