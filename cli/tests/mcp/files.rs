//! Loading tool files, as `unwedge tools check` reports it.

use serde_json::{Value, json};

use crate::common::Sandbox;
use crate::{has, shell, with};

/// The JSON report, after checking that the exit code agrees with it.
#[track_caller]
pub fn check(sandbox: &Sandbox, path: &str) -> Value {
    let output = sandbox.unwedge(&["tools", "check", "--json", path]).output().unwrap();
    let Ok(report) = serde_json::from_slice::<Value>(&output.stdout) else { panic!("{output:?}") };
    assert_eq!(output.status.code(), Some(i32::from(report["broken"] != json!([]))));
    report
}

pub fn column<'a>(rows: &'a Value, field: &str) -> Vec<&'a str> {
    rows.as_array().unwrap().iter().map(|row| row[field].as_str().unwrap_or("-")).collect()
}

#[test]
fn each_broken_tool_costs_only_itself() {
    let object = |more: Value| json!({"input_schema": with(json!({"type": "object"}), more)});
    let deep = (0..70).fold(json!({}), |inner, _| json!({"not": inner}));
    let cases = [
        (json!({"name": "Bad-Name"}), "name must match"),
        (json!({"name": "n".repeat(101)}), "longer than 100"),
        (json!({"name": "ask"}), "reserved"),
        (json!({"name": "run_tool"}), "reserved"),
        (json!({"name": "first"}), "duplicate name"),
        (json!({"name": 5}), "name must be a string"),
        (json!({"description": ""}), "description is missing"),
        (json!({"description": "é".repeat(1001)}), "longer than 1000"),
        (json!({"input_schema": "{oops"}), "input_schema holds invalid JSON"),
        (json!({"input_schema": [1]}), "must be an object"),
        (json!({"input_schema": {"properties": {}}}), r#"must have "type": "object""#),
        (object(json!({"properties": {"x": true}})), r#"property "x" must be an object"#),
        (object(json!({"properties": {"x": {"type": "text"}}})), "properties/x/type"),
        (object(json!({"required": "x"})), "required"),
        (object(json!({"$ref": "other.json"})), "other.json"),
        (object(json!({"allOf": vec![json!({"$ref": "#"}); 1001]})), "1000 references"),
        (object(deep), "64 levels"),
        (json!({"handler_type": "inline"}), "\"inline\""),
        (json!({"handler_code": null}), "handler_code is missing"),
        (json!({"handler_code": "#".repeat(128 << 10)}), "128 KiB"),
        (json!({"handler_type": "script", "handler_path": "gone.sh"}), "gone.sh is missing"),
        (json!({"handler_type": "script", "handler_path": "all.json"}), "must be executable"),
        (json!({"timeout": "soon"}), "timeout \"soon\""),
        (json!({"timeout": 0}), "more than zero"),
        (json!({"max_output": -1}), "max_output"),
        (json!({"cwd": "gone"}), "not a folder"),
        (json!({"env": ["A=b"]}), "env must be"),
    ];
    let broken = cases.iter().map(|(fields, _)| with(shell("bad", "true"), fields.clone()));
    let longest = with(shell(&"z".repeat(100), "true"), json!({"description": "é".repeat(1000)}));
    let tools: Vec<_> =
        [shell("first", "true")].into_iter().chain(broken).chain([longest]).collect();
    let report = check(&Sandbox::with_tools(&tools), "tools");
    assert_eq!(column(&report["tools"], "name"), ["first", &"z".repeat(100)]);
    let reasons = column(&report["broken"], "reason");
    assert_eq!(reasons.len(), cases.len());
    for (reason, (_, cause)) in reasons.iter().zip(&cases) {
        has(reason, &[cause]);
    }
}

#[test]
fn a_syntax_error_in_an_array_spares_the_other_entries() {
    let [a, c] = ["a", "c"].map(|name| shell(name, r#"echo "}{" '\'"#));
    let nested = format!(r#"{{"name": "b", "x": {}{}}}"#, "[".repeat(9999), "]".repeat(9999));
    for (middle, name, cause) in [
        (r#"{"name": "b", "description": "d",},"#, "b", "line 2, column 34: trailing comma"),
        (r#"{"name": "b", "description": "d},"#, "b", "line 2"),
        (r#"{"name": "b", "description": "\ud800"},"#, "b", "line 2"),
        (&format!("{nested},"), "b", "64 levels"),
        (&format!("// {},", shell("b", "true")), "-", "line 2, column 1: JSON has no comments"),
        (&format!("/*\n{},*/", shell("b", "true")), "-", "line 2, column 1: JSON has no comments"),
        ("5,", "-", "must be an object"),
    ] {
        let sandbox = Sandbox::new();
        sandbox.put("all.json", format!("[{a},\n{middle}\n{c}]"));
        let report = check(&sandbox, "tools");
        assert_eq!(column(&report["tools"], "name"), ["a", "c"], "{report}");
        assert_eq!(column(&report["broken"], "name"), [name]);
        has(column(&report["broken"], "reason")[0], &[cause]);
    }
}

#[test]
fn a_file_that_cannot_be_loaded_gets_its_cause() {
    let sandbox = Sandbox::with_tools(&[shell("sound", "true")]);
    sandbox.put("c.json", b"{\n\"description\": \"caf\xe9\"}");
    sandbox.put("d.toml", "name = \"d\"\ndescription = oops");
    sandbox.put("e.json", " ".repeat((4 << 20) + 1));
    sandbox.put("f.json", b"{\0\0\0}\0\0\0");
    assert!(sandbox.command("mkfifo").arg("tools/g.json").status().unwrap().success());
    sandbox.put("h.toml", format!("x = {}", "[".repeat(9999)));
    sandbox.put("i.toml", "```toml\nname = 'i'\n```");
    sandbox.put("j.json", "{“name”: 1}");
    for ignored in [".#lock.json", "notes.md", "all.json~", "sub/inner.json"] {
        sandbox.put(ignored, "{");
    }
    let report = check(&sandbox, "tools");
    assert_eq!(column(&report["tools"], "name"), ["sound"]);
    let causes = [
        "line 2 is not valid UTF-8",
        "TOML at line 2",
        "4 MiB",
        "UTF-32",
        "regular file",
        "TOML",
        "Markdown fence",
        "curly quotes",
    ];
    let reasons = column(&report["broken"], "reason");
    assert_eq!(reasons.len(), causes.len(), "{report}");
    for (reason, cause) in reasons.iter().zip(causes) {
        has(reason, &[cause]);
    }
    has(&check(&sandbox, "absent").to_string(), &["absent", "No such file"]);
    has(&check(&sandbox, "tools/notes.md").to_string(), &[".json or .toml"]);
}

#[test]
fn files_run_the_same_however_they_were_saved() {
    let sandbox = Sandbox::new();
    let mut names = Vec::new();
    for encoding in ["utf8", "utf8_bom", "le_bom", "be_bom"] {
        for format in ["JSON", "Toml"] {
            let name = format!("{encoding}_{}", format.to_lowercase());
            let text = match format {
                "JSON" => format!(
                    "{:#}",
                    with(shell(&name, "x=é\necho $x$x"), json!({"handler_type": "SHELL"}))
                ),
                _ => format!(
                    "name = '{name}'\ndescription = 'd'\nhandler_code = '''\nx=é\necho $x$x\n'''"
                ),
            };
            let mark = if encoding.ends_with("bom") { "\u{feff}" } else { "" };
            let text = format!("{mark}{}", text.replace('\n', "\r\n"));
            let bytes = match &encoding[..2] {
                "le" => text.encode_utf16().flat_map(u16::to_le_bytes).collect(),
                "be" => text.encode_utf16().flat_map(u16::to_be_bytes).collect(),
                _ => text.into_bytes(),
            };
            sandbox.put(&format!("{name}.{format}"), bytes);
            names.push(name);
        }
    }
    let mut client = sandbox.mcp(&["--tools", "tools"]);
    for name in &names {
        assert_eq!(client.run(name).ok(), "éé");
    }
}

#[test]
fn rows_of_a_phantom_table_load_as_they_are() {
    let row = |name: &str, schema: Value| {
        let more = json!({"handler_path": null, "created_at": "2026-01-02", "registered_by": null});
        with(with(shell(name, "true"), more), json!({"input_schema": schema}))
    };
    let sandbox = Sandbox::with_tools(&[
        row("a", json!(r#"{"n": "Number ", "on": "boolean", "type": "string", "x": "list"}"#)),
        row("b", json!("{}")),
        row("c", json!(null)),
        with(shell("d", "true"), json!({"inputSchema": {"type": "object", "required": ["x"]}})),
    ]);
    let report = check(&sandbox, "tools/all.json");
    let schemas: Vec<_> = (0..4).map(|at| &report["tools"][at]["input_schema"]).collect();
    let typed = json!({"n": {"type": "number"}, "on": {"type": "boolean"}, "type": {"type": "string"}, "x": {}});
    let none = json!({"type": "object", "properties": {}});
    assert_eq!(schemas[..3], [&json!({"type": "object", "properties": typed}), &none, &none]);
    assert_eq!(schemas[3]["required"], json!(["x"]));
}

#[test]
fn long_chains_and_rings_of_references_do_not_overflow_the_stack() {
    let nest = |levels, inner| (0..levels).fold(inner, |inner, _| json!({"not": inner}));
    let link =
        |at: usize| (format!("d{at}"), nest(58, json!({"$ref": format!("#/$defs/d{}", at + 1)})));
    let links: Value =
        (0..199).map(link).chain([("d199".into(), json!({"required": ["x"]}))]).collect();
    let schema = |name: &str, more| {
        with(
            shell(name, "echo ran"),
            json!({"input_schema": with(json!({"type": "object"}), more)}),
        )
    };
    let sandbox = Sandbox::with_tools(&[
        schema("chain", json!({"$ref": "#/$defs/d0", "$defs": links})),
        schema("ring", json!({"$ref": "#/$defs/a", "$defs": {"a": {"allOf": [{"$ref": "#"}]}}})),
    ]);
    let mut client = sandbox.mcp(&["--tools", "tools"]);
    assert_eq!(client.call("chain", json!({"x": 1})).ok(), "ran");
    has(&client.run("chain").error(), &["Invalid arguments"]);
    assert_eq!(client.run("ring").ok(), "ran");
    sandbox.put("all.json", "[]");
    assert_eq!(client.names(), [""; 0]);
    client.run("sessions").ok();
}

#[test]
fn the_plain_report_has_a_line_for_each_tool() {
    let sandbox = Sandbox::with_tools(&[
        with(shell("sound", "true"), json!({"owner": "me"})),
        shell("bad\u{1b}[31m", "true"),
    ]);
    let output = sandbox.unwedge(&["tools", "check", "tools"]).output().unwrap();
    let text = String::from_utf8(output.stdout).unwrap();
    let lines: Vec<_> = text.lines().collect();
    has(lines[0], &["ok", "sound", "all.json (entry 1)", "unused fields: owner"]);
    has(lines[1], &["broken", "all.json (entry 2)", "name must match"]);
    assert_eq!((lines[2], output.status.code()), ("1 ok, 1 broken", Some(1)));
    assert!(!text.contains('\u{1b}'));
}

#[test]
fn damaged_or_unmarked_utf16_is_refused_and_not_patched() {
    let sandbox = Sandbox::new();
    let units: Vec<_> = format!("\u{feff}{}", shell("t", "echo ? é")).encode_utf16().collect();
    let lone_surrogate = units.iter().map(|&unit| if unit == '?' as u16 { 0xd800 } else { unit });
    sandbox.put("a.json", lone_surrogate.flat_map(u16::to_le_bytes).collect::<Vec<_>>());
    let odd_length = units.iter().flat_map(|unit| unit.to_be_bytes()).chain([0]);
    sandbox.put("b.json", odd_length.collect::<Vec<_>>());
    sandbox.put("c.json", Vec::from_iter(units[1..].iter().flat_map(|unit| unit.to_le_bytes())));
    let report = check(&sandbox, "tools");
    let reasons = column(&report["broken"], "reason");
    let causes = ["not valid UTF-16LE", "not valid UTF-16BE", "UTF-16 with no byte order mark"];
    assert_eq!(reasons.len(), causes.len());
    for (reason, cause) in reasons.iter().zip(causes) {
        has(reason, &[cause, "as UTF-8"]);
    }
}

#[test]
fn the_plain_report_shows_a_mistyped_word_in_the_short_form() {
    let size = json!({"type": "integer", "description": "d"});
    let schema = json!({"input_schema": {"count": "number", "path": "strng", "size": size}});
    let sandbox = Sandbox::with_tools(&[with(shell("t", "true"), schema)]);
    let output = sandbox.unwedge(&["tools", "check", "tools"]).output().unwrap();
    has(&String::from_utf8(output.stdout).unwrap(), &["(any type: path, size)", "1 ok\n"]);
}

#[test]
fn what_phantom_runs_is_loaded_and_run() {
    let sandbox = Sandbox::new();
    sandbox.script("bin/bun", "#!/bin/sh\nbasename \"$3\"");
    let script = |name: &str, path: &str| json!({"name": name, "description": "d", "handler_type": "script", "handler_path": path});
    let endings = ["mjs", "cjs", "mts", "tsx", "ts"];
    let mut rows = Vec::from(endings.map(|ending| script(ending, &format!("s.{ending}"))));
    for ending in &endings {
        sandbox.put(&format!("s.{ending}"), "console.log(1)");
    }
    sandbox.script("tools/s.ts", "console.log(1)");
    rows.push(with(shell("typed", "cat"), json!({"input_schema": r#"{"q": {"type": "string"}}"#})));
    rows.push(script("elsewhere", "bin/bun"));
    sandbox.put("rows.json", json!(rows).to_string());
    sandbox.put("empty_table.json", "");
    let report = check(&sandbox, "tools");
    assert_eq!(column(&report["broken"], "name"), ["elsewhere"]);
    has(
        column(&report["broken"], "reason")[0],
        &["is relative to", "/tools, the folder of the tool's file"],
    );

    let path = format!("{}/bin:{}", sandbox.home().display(), std::env::var("PATH").unwrap());
    let mut client =
        sandbox.agent_from("test", sandbox.unwedge(&["mcp", "--tools", "tools"]).env("PATH", path));
    for ending in &endings {
        assert_eq!(client.run(ending).ok(), format!("s.{ending}"));
    }
    assert_eq!(client.call("typed", json!({"q": "x"})).ok(), r#"{"q":"x"}"#);
    has(&client.call("typed", json!({"q": 1})).error(), &["q: "]);
}

#[test]
fn a_tool_that_a_client_would_drop_is_served_with_a_warning() {
    let tool = |name, schema| with(shell(name, "true"), json!({"input_schema": schema}));
    let pair = json!({"type": "array", "items": [{"type": "string"}]});
    let tuple = json!({"$schema": "http://json-schema.org/draft-07/schema#", "type": "object", "properties": {"pair": pair}});
    let sandbox = Sandbox::with_tools(&[
        tool("plain", json!({"a.b-c": "string"})),
        tool("spaced", json!({"a b": "string"})),
        tool("tuple", tuple),
    ]);
    let tools = check(&sandbox, "tools")["tools"].take();
    assert_eq!(tools[0].get("warnings"), None);
    has(&tools[1]["warnings"].to_string(), &["Claude Code drops it", "a b"]);
    has(&tools[2]["warnings"].to_string(), &["Codex drops it"]);
}
