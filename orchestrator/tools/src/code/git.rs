//! Lets `git commit` work in a private home, under the name of the service's account.

use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use nix::unistd::{User, geteuid};
use tokio::io::AsyncWriteExt;
use tokio::process::Command;
use tokio::sync::OnceCell;

const ASK_TIME: Duration = Duration::from_secs(5);

/// Gives `home` a config with only the name and address, since the account's own may hold credentials. A
/// repository's config still wins, as it would not over variables.
pub async fn introduce(home: &Path) {
    static CONFIG: OnceCell<String> = OnceCell::const_new();
    let text = CONFIG.get_or_init(config).await;
    // `create_new` follows no link that code may have left there.
    if let Ok(mut file) = tokio::fs::File::create_new(home.join(".gitconfig")).await {
        let _ = file.write_all(text.as_bytes()).await;
        let _ = file.flush().await;
    }
}

async fn config() -> String {
    let account = User::from_uid(geteuid()).ok().flatten().map_or_else(|| "drover".into(), |user| user.name);
    let email = setting("user.email").await.unwrap_or_else(|| format!("{account}@localhost"));
    let name = setting("user.name").await.unwrap_or(account);
    let quote = |text: String| text.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', " ");
    format!("[user]\n\tname = \"{}\"\n\temail = \"{}\"\n", quote(name), quote(email))
}

async fn setting(key: &str) -> Option<String> {
    // On a Mac without developer tools, running `git` opens a dialog. Nobody there has a config.
    let home = std::env::home_dir()?;
    [".gitconfig", ".config/git/config"].into_iter().find(|name| home.join(name).exists())?;
    let mut git = Command::new("git");
    git.args(["config", "--get", key]).current_dir("/").stdin(Stdio::null()).kill_on_drop(true);
    let output = tokio::time::timeout(ASK_TIME, git.output()).await.ok()?.ok()?;
    Some(String::from_utf8_lossy(&output.stdout).trim().to_owned()).filter(|value| !value.is_empty())
}
