//! The Seatbelt profile. Paths reach it as parameters, never as its text.

use std::ffi::OsString;
use std::path::Path;

use crate::plan::Confinement;

const BASE: &str = include_str!("base.sb");
const NETWORK: &str = include_str!("network.sb");

/// The arguments of `sandbox-exec`, up to the command. `developer` is the folder that `xcode-select -p` names.
pub fn arguments(confinement: &Confinement, developer: Option<&Path>) -> Vec<OsString> {
    let mut profile = BASE.to_owned();
    let mut definitions = Vec::new();
    let mut rule = |verdict: &str, path: &Path| {
        let name = format!("PATH_{}", definitions.len());
        profile.push_str(&format!("({verdict} (subpath (param \"{name}\")))\n"));
        let mut definition = OsString::from(format!("-D{name}="));
        definition.push(path);
        definitions.push(definition);
    };

    // Apple's `git`, `make` and `cc` are shims, which load frameworks from all over the selected Xcode.
    if let Some(developer) = developer {
        let bundle = developer.ancestors().find(|it| it.extension().is_some_and(|it| it == "app"));
        rule("allow file-read* file-map-executable", bundle.unwrap_or(developer));
    }
    // The last rule that matches wins, so a folder granted inside a hidden one comes after it.
    let (inner, outer): (Vec<_>, Vec<_>) =
        confinement.read.iter().partition(|path| confinement.hidden.iter().any(|it| path.starts_with(it)));
    outer.iter().for_each(|path| rule("allow file-read* file-map-executable", path));
    confinement.hidden.iter().for_each(|path| rule("deny file-read-data", path));
    inner.iter().for_each(|path| rule("allow file-read* file-read-data file-map-executable", path));
    for path in &confinement.write {
        rule("allow file-read* file-read-data file-write* file-map-executable", path);
        rule("allow network-bind network-inbound network-outbound", path);
    }
    if confinement.network {
        profile.push_str(NETWORK);
    }
    ["-p".into(), profile.into()].into_iter().chain(definitions).chain(["--".into()]).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn profile(confinement: &Confinement) -> String {
        arguments(confinement, None)[1].to_str().unwrap().to_owned()
    }

    #[test]
    fn paths_stay_out_of_the_profile() {
        let path = "/tmp/a\")) (allow default) ; é=\n";
        let odd = Confinement { read: vec![path.into()], ..Confinement::default() };
        let plain = Confinement { read: vec!["/plain".into()], ..Confinement::default() };
        assert_eq!(profile(&odd), profile(&plain));
        assert_eq!(arguments(&odd, None)[2..], [format!("-DPATH_0={path}").as_str(), "--"]);
    }

    #[test]
    fn it_denies_by_default_and_opens_the_network_only_on_request() {
        for network in [false, true] {
            let text = profile(&Confinement { network, ..Confinement::default() });
            let code: String = text.lines().filter(|line| !line.starts_with(';')).collect();
            assert!(code.starts_with("(version 1)(deny default)"));
            assert_eq!(code.matches('(').count(), code.matches(')').count());
            assert_eq!(code.contains("network-outbound"), network);
        }
    }

    #[test]
    fn the_selected_xcode_is_granted_with_its_preferences() {
        let developer = Path::new("/Volumes/Tools/Xcode 26.app/Contents/Developer");
        let granted = arguments(&Confinement::default(), Some(developer));
        assert_eq!(granted[2], "-DPATH_0=/Volumes/Tools/Xcode 26.app");
        assert!(granted[1].to_str().unwrap().contains("/Library/Preferences/com.apple.dt.Xcode.plist"));
    }

    #[test]
    fn a_work_folder_inside_a_hidden_one_is_granted_last() {
        let confinement = Confinement {
            read: vec!["/state/skill".into(), "/".into()],
            hidden: vec!["/state".into()],
            write: vec!["/state/work".into()],
            ..Confinement::default()
        };
        let order = ["-DPATH_0=/", "-DPATH_1=/state", "-DPATH_2=/state/skill", "-DPATH_3=/state/work"];
        assert_eq!(arguments(&confinement, None)[2..6], order);
        assert!(profile(&confinement).contains("(deny file-read-data (subpath (param \"PATH_1\")))"));
    }
}
