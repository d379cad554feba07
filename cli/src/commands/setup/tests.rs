//! Edits and their undoing, on texts in many styles.

use proptest::prelude::*;
use serde_json::{Value, json};

use super::document::{Document, Format};
use super::edits::{Config, Conflict, Edit};

fn keys(path: &str) -> Vec<String> {
    path.split('.').map(String::from).collect()
}

fn open(format: Format, text: &str) -> Config {
    Config { document: Document::parse(format, text.into()).unwrap(), changes: Vec::new() }
}

/// One of each kind, with the servers in the table `s`.
fn edits() -> Vec<Edit> {
    vec![
        Edit::Set(keys("s.unwedge.command"), json!("/bin/un \"wedge\" é\\")),
        Edit::Set(keys("s.unwedge.args"), json!(["mcp"])),
        Edit::Default(keys("s.unwedge.tools.ask.mode"), json!("approve")),
        Edit::Set(keys("env.set.SHELL"), json!("ours")),
        Edit::Add(keys("env.allow"), json!("one")),
        Edit::Add(keys("env.allow"), json!("two")),
        Edit::Guard(keys("s.other"), "/bin/unwedge".into()),
    ]
}

fn apply_all(config: &mut Config) {
    for edit in edits() {
        config.apply(&edit).unwrap();
    }
}

/// Returns the edited text.
#[track_caller]
fn check_round_trip(format: Format, text: &str) -> String {
    let mut config = open(format, text);
    apply_all(&mut config);
    let edited = config.document.text().to_owned();
    assert_eq!(config.document.get(&keys("env.set.SHELL")), Some(&json!("ours")), "{edited}");
    assert_eq!(edited.matches("note").count(), text.matches("note").count(), "{edited}");
    if text.contains("\r\n") && !text.replace("\r\n", "").contains('\n') {
        assert_eq!(edited.matches('\n').count(), edited.matches("\r\n").count(), "{edited:?}");
    }

    apply_all(&mut config);
    assert_eq!(config.document.text(), edited);
    assert_eq!(config.revert_all().unwrap(), []);
    assert_eq!(config.document.text(), text, "by way of:\n{edited}");
    edited
}

#[test]
fn json_keeps_its_style() {
    let text = "{\n\t// note\n\t\"env\": {\"allow\": [\"a\"]}, // note\n\t\"s\": {\n\t\t\"other\": {\n\t\t\t\
        \"command\": \"np\\u0078\",\n\t\t\t\"args\": [\n\t\t\t\t\"-y\" // note\n\t\t\t]\n\t\t},\n\t}\n}";
    let edited = check_round_trip(Format::Json, text);
    assert!(
        edited.contains(r#"{"allow": ["a", "one", "two"], "set": {"SHELL":"ours"}}, // note"#),
        "{edited}"
    );
    assert!(
        edited.contains("\t\t\t\t\"--\",\n\t\t\t\t\"npx\",\n\t\t\t\t\"-y\" // note"),
        "{edited}"
    );
    assert!(edited.contains("\t\t},\n\t\t\"unwedge\": {\n\t\t\t\"command\""), "{edited}");
}

#[test]
fn odd_but_sound_json_is_edited_too() {
    for text in [
        "",
        " \n",
        "// note\n",
        "\u{feff}{}",
        "\u{feff}{\r\n  \"a\": 1\r\n}\r\n",
        r#"{"env": {"set": {"SHELL": "first"}}, "env": {"set": {"SHELL": "second"}}}"#,
        r#"{"cut": "\ud83d \\ud83d \ud83d\ude00", "large": 12345678901234567890123, "exact": 1.10}"#,
        r#"{"s": {"other": {"command": ["npx"]}}}"#,
        r#"{"s": {"other": {"url": "http://localhost"}}}"#,
    ] {
        check_round_trip(Format::Json, text);
    }
}

#[test]
fn toml_keeps_its_style() {
    let texts = [
        "",
        "# note",
        "a = 1",
        "\u{feff}a = 1\n",
        "a = 1 # note\n\n[b]\nc = '''\nd\n'''\n# note\n",
        "[s.other]  # note\ncommand = 'npx' # note\nargs = [\n  # note\n  '-y', # note\n]\n\n# note\n[z]\n",
        "[s.other]\ncommand = 'npx'\n[[z]]\n[[z]]\n[z.y]\n",
        "[s]\nother = { command = 'npx', args = [ '-y' ] }\n",
        "s.other.command = 'npx'\ns.other.args = []\n",
        "s = { other = { command = 'npx' } }\nenv = { set = { SHELL = 'theirs' }, allow = ['a'] }\n",
        "[env]\nallow = [\n  'a',\n]\nset = { A = '1' }\n",
        "[env]\n",
        "\u{feff}",
        "\n\n",
        "[s.other]\ncommand = 'npx'\nargs = [\n  # 'note',\n]\n",
        "tui.a = 1\nmodel = 'x'\ntui.b = 2\n['p'.\"/a\"]\n[p.\"/b\"]\n",
        "  [s.other]\n  env.A = '1'\n  command = 'npx'\n  env.B = [\n2\n]",
        "[env]\nset.A = '1'\nz = 1\n",
        "env = { set.A = '1', z = 1 }\ns = {}\n",
        "env.set = { }\n",
        "[env]\nx = 1\n[env.set]\nSHELL   =   'theirs'   # note\n",
        "[s.unwedge]\ncommand = 'unwedge'\n\n[s.unwedge.tools.send]\nmode = 'prompt'\n",
    ];
    for text in texts {
        check_round_trip(Format::Toml, text);
        check_round_trip(Format::Toml, &text.replace('\n', "\r\n"));
        check_round_trip(Format::Toml, &text.replacen('\n', "\r\n", 1));
    }
}

#[test]
fn an_undo_leaves_what_the_user_has_done_since() {
    let text = "[s.other]\ncommand = 'npx'\nargs = ['v1']\n# note\n";
    let mut config = open(Format::Toml, text);
    apply_all(&mut config);
    let mut edited = config.document.text().replace("v1", "v2").replace("\"ours\"", "'mine'");
    edited = edited
        .replace("\"guard\",", "\"guard\", \"--timeout=5s\",")
        .replace("\"two\"", "\"two\", 'three'");
    edited = edited.replace("[s.unwedge]\n", "[s.unwedge]\ncwd = '/' # my\n# own\n") + "[later]\n";
    config.document = Document::parse(Format::Toml, edited).unwrap();

    assert_eq!(
        config.revert_all().unwrap(),
        [Conflict::Kept(keys("env.set.SHELL")), Conflict::Dropped(keys("s.unwedge.cwd"))]
    );
    let left = json!({
        "s": {"other": {"command": "npx", "args": ["v2"]}},
        "env": {"allow": ["three"], "set": {"SHELL": "mine"}},
        "later": {},
    });
    assert_eq!(config.document.get(&[]), Some(&left));
    assert!(config.document.text().contains("# my\n# own\n"), "{}", config.document.text());
    assert!(config.document.text().contains("['v2']\n# note\n"), "{}", config.document.text());
}

#[test]
fn a_new_value_of_ours_keeps_the_record_of_the_users() {
    let text = r#"{"shell": "theirs", "hooks": []}"#;
    let mut config = open(Format::Json, text);
    for version in ["old", "new"] {
        let edits =
            [Edit::Set(keys("shell"), json!(version)), Edit::Add(keys("hooks"), json!(version))];
        config.revert_unneeded(&Vec::from_iter(&edits)).unwrap();
        for edit in &edits {
            config.apply(edit).unwrap();
        }
        assert_eq!(config.document.get(&[]), Some(&json!({"shell": version, "hooks": [version]})));
        assert_eq!(config.users_value(&keys("shell")), Some(json!("theirs")));
    }
    config.revert_all().unwrap();
    assert_eq!(config.document.text(), text);
}

#[test]
fn our_hook_is_found_in_a_group_that_the_user_has_added_to() {
    let edit = Edit::Hook(keys("hooks.Stop"), "ours".into());
    let mut config = open(Format::Json, "{}");
    config.apply(&edit).unwrap();
    let with = |hooks: Value| json!({"hooks": {"Stop": [{"matcher": "", "hooks": hooks}]}});
    let text = with(json!([{"command": "ours", "timeout": 5}, {"command": "theirs"}])).to_string();
    config.document = Document::parse(Format::Json, text.clone()).unwrap();

    config.apply(&edit).unwrap();
    assert_eq!(config.document.text(), text);
    config.revert_all().unwrap();
    assert_eq!(config.document.get(&[]), Some(&with(json!([{"command": "theirs"}]))));
}

#[test]
fn a_guard_keeps_the_users_flags_when_the_program_moves() {
    for text in [r#"{"s": {"command": "npx"}}"#, r#"{"s": {"command": ["npx"]}}"#] {
        let mut config = open(Format::Json, text);
        config.apply(&Edit::Guard(keys("s"), "/old/unwedge".into())).unwrap();
        let edited = config.document.text().replace("\"guard\",", "\"guard\", \"--timeout=5s\",");
        config.document = Document::parse(Format::Json, edited.clone()).unwrap();

        config.apply(&Edit::Guard(keys("s"), "/new/unwedge".into())).unwrap();
        assert_eq!(config.document.text(), edited.replace("/old/", "/new/"));
        config.revert_all().unwrap();
        assert_eq!(config.document.text(), text);
    }
}

#[test]
fn a_mistake_is_named_with_its_place() {
    let error = |format, text: &str| Document::parse(format, text.into()).unwrap_err().to_string();
    assert!(error(Format::Json, "{\n  \"é\": 1 \"b\": 2}").starts_with("line 2, column "));
    assert!(error(Format::Toml, "a = 1\na = 2").starts_with("line 2, column 1: "));
    assert_eq!(error(Format::Json, "[]"), "the whole file should be an object");
    error(Format::Json, &"[".repeat(100_000));

    let mut config = open(Format::Json, r#"{"env": {"set": null, "allow": "a"}}"#);
    assert_eq!(config.apply(&edits()[3]).unwrap_err().to_string(), "`env.set` should be an object");
    assert_eq!(
        config.apply(&edits()[4]).unwrap_err().to_string(),
        "`env.allow` should be an array"
    );
}

/// Writes `value` with space, comments and trailing commas that `dice` chooses.
fn scrawl(value: &Value, dice: &mut impl Iterator<Item = usize>) -> String {
    const GAPS: [&str; 8] =
        ["", "", " ", "\n", "\n  ", "\n\n\t", " /* note, */ ", " // note ]\n  "];
    let (open, close, members): (_, _, Vec<(String, &Value)>) = match value {
        Value::Array(items) => ("[", "]", items.iter().map(|item| (String::new(), item)).collect()),
        Value::Object(members) => {
            ("{", "}", members.iter().map(|(key, member)| (format!("{key:?}:"), member)).collect())
        }
        _ => return value.to_string(),
    };
    let mut text = String::from(open);
    for (index, (key, member)) in members.iter().enumerate() {
        let member = scrawl(member, dice);
        let [before, after, comma] = [(); 3].map(|()| dice.next().unwrap());
        text += &format!("{}{key}{member}", GAPS[before]);
        if index + 1 < members.len() || comma < 3 {
            text += &format!("{},", if comma % 2 == 0 { GAPS[after] } else { "" });
        }
    }
    text + GAPS[dice.next().unwrap()] + close
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1000, failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_layout_of_json_comes_back(shape in 0..5_usize, dice in prop::collection::vec(0..8_usize, 64)) {
        let value = [
            json!({}),
            json!({"env": {}, "s": {}}),
            json!({"env": {"allow": [], "set": {"SHELL": "theirs"}}, "s": {"other": {"command": "npx", "args": []}}}),
            json!({"env": {"allow": ["a", "two"]}, "s": {"other": {"command": "npx", "args": ["-y", "//x"]}}, "z": 1}),
            json!({"s": {"other": {"command": ["npx", "-y"]}, "unwedge": {"command": "unwedge", "args": ["mcp", "x"]}}}),
        ][shape].clone();
        let text = scrawl(&value, &mut dice.iter().copied().cycle());

        let mut config = open(Format::Json, &text);
        apply_all(&mut config);
        let edited = config.document.text().to_owned();
        config.revert_all().unwrap();
        prop_assert_eq!(config.document.text(), text, "by way of:\n{}", edited);
    }
}
