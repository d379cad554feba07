//! Makes out what it can in a file that has a syntax error, so that one mistake costs one tool.

/// The text of each outermost `{…}` in a damaged JSON array, up to `limit` of them.
///
/// JSON has no comments, but a tool that somebody has tried to comment out must not be served. So
/// this skips `/* … */`, and the rest of a line after `/` or `#`.
pub fn find_objects(text: &str, limit: usize) -> Vec<&str> {
    let mut objects = Vec::new();
    let mut rest = text;
    while objects.len() < limit {
        let Some(start) = rest.find(['{', '/', '#']) else { break };
        let (skipped, from_start) = rest.split_at(start);

        let length;
        if from_start.starts_with('{') {
            // The column of the brace. `skipped` starts after the previous object or comment, so if
            // that has ended on this same line, the column comes out too low. `object_length` then
            // only has fewer lines that it can take for the next tool.
            let column = skipped.rsplit('\n').next().unwrap_or_default().len();
            length = object_length(from_start, column);
            objects.push(&from_start[..length]);
        } else if from_start.starts_with("/*") {
            length = length_through(from_start, "*/");
        } else {
            length = length_through(from_start, "\n");
        }
        rest = &from_start[length..];
    }
    objects
}

/// The length of `text` up to and including `terminator`, or all of it if there is none.
fn length_through(text: &str, terminator: &str) -> usize {
    match text.find(terminator) {
        Some(offset) => offset + terminator.len(),
        None => text.len(),
    }
}

/// The length of the object with which `text` starts, whose opening brace is in `column`.
///
/// The object ends at the matching brace. In case that is missing, it also ends before a line that
/// opens an object in the same column or further left, which is taken for the next tool.
fn object_length(text: &str, column: usize) -> usize {
    let mut depth = 0;
    let mut is_in_string = false;
    let mut is_escaped = false;
    for (offset, byte) in text.bytes().enumerate() {
        match byte {
            b'\n' if opens_object_by_column(&text[offset + 1..], column) => return offset,
            // A JSON string cannot span lines, so a missing quote spoils only its own line.
            b'\n' => {
                is_in_string = false;
                is_escaped = false;
            }
            _ if is_escaped => is_escaped = false,
            b'\\' if is_in_string => is_escaped = true,
            b'"' => is_in_string = !is_in_string,
            _ if is_in_string => {}
            b'{' => depth += 1,
            b'}' if depth == 1 => return offset + 1,
            b'}' => depth -= 1,
            _ => {}
        }
    }
    text.len()
}

/// Whether `line` starts with a `{` that is indented by at most `column`.
fn opens_object_by_column(line: &str, column: usize) -> bool {
    let first_visible = line.bytes().take(column + 1).find(|byte| !b" \t".contains(byte));
    first_visible == Some(b'{')
}

/// Guesses the name of a tool whose text does not parse, by looking for `"name": "…"` as in JSON,
/// or `name = "…"` as in TOML.
pub fn guess_name(text: &str) -> Option<&str> {
    const KEY: &str = "name";

    for (offset, _) in text.match_indices(KEY) {
        // This leaves out a longer key, such as `file_name`.
        let starts_a_key = offset == 0 || text[..offset].ends_with(['"', '\n']);
        if starts_a_key && let Some(name) = assigned_string(&text[offset + KEY.len()..]) {
            return Some(name);
        }
    }
    None
}

/// The string that is assigned to a key, given the text that follows the key's last letter.
fn assigned_string(after_key: &str) -> Option<&str> {
    let after_sign = after_key.trim_start_matches(['"', ' ']).strip_prefix([':', '='])?;
    let after_quote = after_sign.trim_start().strip_prefix('"')?;
    after_quote.split(['"', '\n']).next()
}
