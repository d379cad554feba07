//! `unwedge setup`, which on Windows leaves the client's shell as it is.

use std::fs;

use serde_json::Value;

use crate::support::{Site, summary};

#[test]
fn each_client_is_set_up_checked_and_given_back_its_files() {
    let site = Site::new();
    let _broker = site.broker();
    let users_own = "{\r\n  \"mcpServers\": {\r\n    \"files\": {\"command\": \"npx\", \"args\": [\"-y\", \"files\"]}\r\n  }\r\n}\r\n";
    let config = site.write(".claude.json", users_own);

    for client in ["claude", "codex", "gemini", "opencode", "pi"] {
        for flags in ["--write --guard", "--check"] {
            let (code, output) = site.output(&format!("setup {client} {flags}"));
            assert_eq!(code, 0, "{output}");
        }
        if client == "claude" {
            check_claude(&site);
        }
        assert_eq!(site.output(&format!("setup {client} --undo")).0, 0);
    }
    assert_eq!(fs::read_to_string(config).unwrap(), users_own);
    assert!(!site.path(r".claude\settings.json").exists());
}

fn check_claude(site: &Site) {
    let read = |name| serde_json::from_slice::<Value>(&fs::read(site.path(name)).unwrap()).unwrap();
    let servers = &read(".claude.json")["mcpServers"];
    let program = servers["unwedge"]["command"].as_str().unwrap();
    assert!(program.ends_with(r"\unwedge.exe") && !program.starts_with(r"\\?\"), "{program}");
    assert_eq!(
        (&servers["files"]["command"], &servers["files"]["args"][2]),
        (&program.into(), &"npx".into())
    );

    let settings = read(r".claude\settings.json");
    assert!(settings["env"].is_null(), "{settings}");
    let hook = settings["hooks"]["Stop"][0]["hooks"][0]["command"].as_str().unwrap();
    assert_eq!(hook, format!("{} hook claude", program.replace('\\', "/")));
    let mut words = hook.split(' ');
    assert_eq!(
        summary(site.command(words.next().unwrap()).args(words).output().unwrap()),
        (0, String::new())
    );
}
