//! Adds members to a bracketed list and takes them out, in the style of the text around them. Taking out a
//! member that was added gives the old text back, byte for byte.

use std::ops::Range;

/// An array, an object of JSON, or an inline table of TOML, with the whole text that it is in.
pub(super) struct List<'a> {
    text: &'a str,
    /// What begins a comment that lasts to the end of its line.
    comment_mark: &'a str,
    /// All between the brackets.
    inside: Range<usize>,
    /// The items, or the keys with their values.
    members: Vec<Range<usize>>,
}

impl<'a> List<'a> {
    /// `span` has the brackets, and `ends` has the end of each member.
    pub(super) fn new(
        text: &'a str,
        comment_mark: &'a str,
        span: Range<usize>,
        mut ends: Vec<usize>,
    ) -> Self {
        let mut list =
            Self { text, comment_mark, inside: span.start + 1..span.end - 1, members: Vec::new() };
        let mut position = list.inside.start;
        ends.sort_unstable();
        for end in ends {
            list.members.push(list.next_token(position)..end);
            position = list.next_token(end) + ",".len();
        }
        list
    }

    pub(super) fn index_of_member_ending_at(&self, end: usize) -> Option<usize> {
        self.members.iter().position(|member| member.end == end)
    }

    /// The white space before the first member, if that begins a line.
    pub(super) fn first_indent(&self) -> Option<&'a str> {
        own_indent(self.text, self.members.first()?.start)
    }

    /// Adds a member at the end. `render` gets its line's indent, or `None` if it must fit on one line.
    /// An empty list is spread over lines if there is an `indent` for its members.
    pub(super) fn append(
        &self,
        indent: Option<&str>,
        render: impl Fn(Option<&str>) -> String,
    ) -> String {
        let text = self.text;
        let line_break = line_break_of(text);
        // This is after any comment, so that the comment stays with the member before it.
        let end = text[..self.inside.end].trim_end().len();

        let Some(last) = self.members.last() else {
            let Some(indent) = indent else {
                return insert(text, self.inside.start, &render(None));
            };
            let outer = indent_at(text, self.inside.start);
            let margin = format!("{outer}{indent}");
            let mut member = format!("{line_break}{margin}{}", render(Some(&margin)));
            if !text[end..self.inside.end].contains('\n') {
                member += &format!("{line_break}{outer}");
            }
            return insert(text, end, &member);
        };

        match (own_indent(text, last.start), self.comma_after(last)) {
            (None, None) => insert(text, last.end, &format!(", {}", render(None))),
            (None, Some(comma)) => insert(text, comma + 1, &format!(" {},", render(None))),
            (Some(margin), None) => {
                let member = format!("{line_break}{margin}{}", render(Some(margin)));
                insert(&insert(text, end, &member), last.end, ",")
            }
            (Some(margin), Some(_)) => {
                insert(text, end, &format!("{line_break}{margin}{},", render(Some(margin))))
            }
        }
    }

    /// Adds items at the start, of which there must be some.
    pub(super) fn prepend(&self, items: &[String]) -> String {
        let Some(first) = self.members.first() else {
            return insert(self.text, self.inside.start, &items.join(", "));
        };
        let separator = match self.first_indent() {
            Some(margin) => format!(",{}{margin}", line_break_of(self.text)),
            None => ", ".into(),
        };
        insert(self.text, first.start, &(items.join(&separator) + &separator))
    }

    /// Takes out a member, with a comma and the space that it came with. All comments stay.
    pub(super) fn remove(&self, index: usize) -> String {
        let member = &self.members[index];
        let previous = index.checked_sub(1).map(|previous| &self.members[previous]);
        let comma = self.comma_after(member).or_else(|| self.comma_after(previous?));
        let end = if comma == Some(member.end) { member.end + 1 } else { member.end };

        let mut cuts = vec![self.with_its_space(member.start..end, index)];
        cuts.extend(comma.filter(|&comma| comma != member.end).map(|comma| comma..comma + 1));
        // The later cut comes first, so that the earlier one stays where it is.
        cuts.sort_by_key(|cut| cut.start);
        cuts.into_iter().rev().fold(self.text.to_owned(), |text, cut| splice(&text, cut, ""))
    }

    fn with_its_space(&self, member: Range<usize>, index: usize) -> Range<usize> {
        let text = self.text;
        let space_start = text[..member.start].trim_end().len();
        let space_end = text.len() - text[member.end..].trim_start().len();

        // `prepend` puts the space after a member, and `append` before it.
        if index == 0 && self.members.get(1).is_some_and(|next| next.start == space_end) {
            return member.start..space_end;
        }
        // Without the line break before the member, what follows it would become part of a comment.
        let gap_start = if index == 0 { self.inside.start } else { self.members[index - 1].end };
        let follows_comment = last_line(&text[gap_start..space_start]).contains(self.comment_mark);
        if follows_comment && !text[member.end..space_end].contains('\n') {
            return member;
        }
        space_start..member.end
    }

    fn comma_after(&self, member: &Range<usize>) -> Option<usize> {
        Some(self.next_token(member.end)).filter(|&position| self.text[position..].starts_with(','))
    }

    /// The first position from here on that is no white space and in no comment.
    fn next_token(&self, position: usize) -> usize {
        let mut rest = &self.text[position..];
        loop {
            rest = rest.trim_start();
            let comment_end = if rest.starts_with(self.comment_mark) {
                "\n"
            } else if let Some(comment) = rest.strip_prefix("/*") {
                rest = comment;
                "*/"
            } else {
                return self.text.len() - rest.len();
            };
            rest = rest.split_once(comment_end).map_or("", |(_, after)| after);
        }
    }
}

pub(super) fn splice(text: &str, range: Range<usize>, replacement: &str) -> String {
    [&text[..range.start], replacement, &text[range.end..]].concat()
}

pub(super) fn insert(text: &str, position: usize, addition: &str) -> String {
    splice(text, position..position, addition)
}

/// The line break with which most lines end.
pub(super) fn line_break_of(text: &str) -> &'static str {
    if 2 * text.matches("\r\n").count() > text.matches('\n').count() { "\r\n" } else { "\n" }
}

pub(super) fn last_line(text: &str) -> &str {
    text.rsplit('\n').next().unwrap_or_default()
}

/// The white space that begins the line with this position.
pub(super) fn indent_at(text: &str, position: usize) -> &str {
    let line = last_line(&text[..position]);
    &line[..line.len() - line.trim_start().len()]
}

/// The same, if nothing else comes before the position.
fn own_indent(text: &str, position: usize) -> Option<&str> {
    Some(last_line(&text[..position])).filter(|before| before.trim().is_empty())
}
