//! `unwedge inbox`: a session for a person, who answers asks from stdin.
//!
//! While the person is typing, news is held back, so that it does not break up their line. Only the bell
//! rings. Each line of an agent's text is shown after a bar, so that it cannot pass for one of ours.

mod keyboard;
mod permissions;
mod queue;

use std::io::{self, IsTerminal};
use std::pin::pin;
use std::time::Instant;

use tokio::sync::mpsc::unbounded_channel;
use tokio::task::JoinSet;
use unwedge_cli_common::message::{full_text, is_wanted};
use unwedge_cli_common::signals::StopSignals;
use unwedge_cli_common::view::{ShortIds, show_roughly};
use unwedge_cli_common::{clip, connect, escape_controls};
use unwedge_tokio::{Inert, Message, Session, Settings, Taken};

use self::keyboard::{Input, Keyboard, PROMPT};
use self::queue::{Number, Queue};
use crate::exit::{self, Failure};
use crate::output::stderr;
use crate::output::terminal::{self, BOLD, DIM, ERASE_LINE, styled};
use crate::{flags, output};

const BAR: &str = "  │ ";
const BELL: &str = "\x07";

/// How much of an ask is repeated when its turn comes.
const REMINDER_CHARS: usize = 60;
/// How much of a name is shown, so that a long one cannot wrap.
const NAME_CHARS: usize = 40;

const AFTER_HELP: &str = "\
Each line that you type answers the oldest ask. In a terminal, an empty line moves on to the next
ask, and Ctrl-D leaves. Without one, each line of stdin is one answer, which waits for its ask, and
the end of stdin ends the inbox.

Examples:
  unwedge inbox
  echo yes | unwedge inbox --as approver";

#[derive(Debug, clap::Args)]
#[command(after_help = AFTER_HELP, args_override_self = true)]
pub struct InboxArgs {
    /// The name by which agents ask you
    #[arg(long = "as", value_name = "NAME", default_value = "human", value_parser = flags::name)]
    name: String,
}

pub async fn run(args: InboxArgs, settings: &Settings) -> Result<(), Failure> {
    let mut stop = StopSignals::listen()?;
    let session = tokio::select! {
        session = join(settings, &args.name) => session?,
        _ = stop.recv() => return Ok(()),
    };

    let is_terminal = io::stdin().is_terminal() && terminal::supports_escapes(io::stdout());
    let greeting = format!("agents can ask you as {}", Inert(&args.name));
    let mut keyboard = if is_terminal {
        output::print(format!("The inbox is open: {greeting}. Ctrl-D leaves.\n"))?;
        Keyboard::of_terminal()?
    } else {
        stderr::inform(greeting);
        Keyboard::of_plain_lines()?
    };

    let mut inbox = Inbox::new(&session, is_terminal);
    let result = tokio::select! {
        result = inbox.serve(&mut keyboard) => result,
        _ = stop.recv() => Ok(()),
    };
    drop(keyboard);
    if is_terminal {
        output::print_best_effort(ERASE_LINE);
    }
    // This comes before the open asks are dropped, so that their askers hear that we have left.
    session.close().await;
    result
}

async fn join(settings: &Settings, name: &str) -> Result<Session, Failure> {
    // With two of one name, no ask would reach either.
    let observer = connect::observer(settings).await?;
    if observer.sessions().await?.iter().any(|info| connect::is_named(info.peer(), name)) {
        let cause = format!("{name:?} is connected already; choose another name with --as");
        return Err(Failure::other(cause));
    }

    Ok(connect::answerer(settings, name, "person").await?)
}

struct Inbox<'a> {
    session: &'a Session,
    is_terminal: bool,
    queue: Queue<Message>,
    /// A task for each open ask, which gives its number once nobody waits for the answer.
    endings: JoinSet<Number>,
    /// The ask that the person was last told to be answering.
    announced: Option<Number>,
    /// The text that has yet to be printed, and the plain messages in it. They stay with the broker until then.
    news: String,
    unshown: Vec<Taken>,
    /// Without a terminal, a line that has come before its ask.
    early_line: Option<String>,
}

impl<'a> Inbox<'a> {
    fn new(session: &'a Session, is_terminal: bool) -> Self {
        Self {
            session,
            is_terminal,
            queue: Queue::new(),
            endings: JoinSet::new(),
            announced: None,
            news: String::new(),
            unshown: Vec::new(),
            early_line: None,
        }
    }

    async fn serve(&mut self, keyboard: &mut Keyboard) -> Result<(), Failure> {
        let session = self.session;
        let (sender, mut dialogs) = unbounded_channel();
        let mut watching = pin!(permissions::watch(session, sender));
        loop {
            tokio::select! {
                // An ask that has ended must be gone before the next line is matched with one.
                biased;
                Some(Ok(number)) = self.endings.join_next() => self.drop_ask(number),
                input = keyboard.next(), if self.early_line.is_none() => match input {
                    None => return Ok(()),
                    Some(Input::Draft { is_empty }) => self.queue.note_draft(Instant::now(), is_empty),
                    Some(Input::Line(line)) if self.is_terminal => self.enter(line).await,
                    Some(Input::Line(line)) => self.early_line = Some(line),
                    Some(Input::Failed(error)) => {
                        return Err(Failure::other(format_args!("cannot read stdin: {error}")));
                    }
                },
                message = session.take() => match message {
                    Some(message) => self.receive(message),
                    None => return Err(Failure::new(exit::LOST, "another connection took this session's id")),
                },
                Some(line) = dialogs.recv() => {
                    self.ring();
                    self.say(&styled(BOLD, line));
                }
                never = &mut watching => match never {},
            }

            self.use_early_line().await;
            self.show_news()?;
        }
    }

    fn receive(&mut self, message: Taken) {
        let from = sender_of(&message);
        let text = full_text(&message);
        if message.should_wake() {
            self.ring();
        }

        if message.expects_reply() {
            let ask = Message::clone(&message);
            message.ack();
            let number = self.queue.push(ask.clone());
            self.say(&styled(BOLD, format!("[{number}] {from} asks{}:", time_left(&ask))));
            if self.queue.len() == 1 {
                self.announced = Some(number);
            }

            let session = self.session.clone();
            self.endings.spawn(async move {
                session.unwanted(&ask).await;
                number
            });
        } else {
            self.say(&styled(BOLD, format!("{from} says:")));
            self.unshown.push(message);
        }
        self.quote(&text);
    }

    /// Shows an agent's text. The terminal must not wrap it, as the next row would have no bar.
    fn quote(&mut self, text: &str) {
        let columns = output::terminal::size().map_or(0, |(columns, _)| columns);
        let width = columns.checked_sub(BAR.chars().count() + 1).filter(|&width| width > 0);
        for line in escape_controls(text).lines() {
            let line = line.replace('\t', "    ");
            for row in textwrap::wrap(&line, width.unwrap_or(usize::MAX)) {
                self.say(&format!("{}{row}", styled(DIM, BAR)));
            }
        }
    }

    fn drop_ask(&mut self, number: Number) {
        if let Some(ask) = self.queue.drop_ask(number) {
            if self.queue.has_draft() {
                self.ring();
            }
            self.say_dropped(number, &ask);
        }
    }

    /// Takes a line that the person has typed.
    async fn enter(&mut self, line: String) {
        if line.trim().is_empty() {
            self.queue.skip();
            return;
        }
        match self.queue.answer(Instant::now()) {
            Some((number, ask)) => self.reply(number, &ask, line).await,
            None => self.say(
                "That line was not sent, as its ask has ended or there was none. The Up key brings it back.",
            ),
        }
    }

    async fn use_early_line(&mut self) {
        while self.early_line.is_some()
            && let Some((number, ask)) = self.queue.answer(Instant::now())
        {
            if !is_wanted(self.session, &ask) {
                self.say_dropped(number, &ask);
            } else if let Some(line) = self.early_line.take() {
                self.reply(number, &ask, line).await;
            }
        }
    }

    async fn reply(&mut self, number: Number, ask: &Message, text: String) {
        let from = sender_of(ask);
        match self.session.reply(ask, text).await {
            Ok(_) => self.say(&styled(DIM, format!("[{number}] Answered {from}."))),
            Err(error) => {
                let cause = escape_controls(&error.to_string());
                self.say(&format!("[{number}] The answer has not reached {from}: {cause}"));
                // Otherwise the asker would wait on for an ask that is no longer in the queue.
                if let Err(error) = self.session.fail(ask, "the answer could not be sent").await {
                    tracing::debug!("the asker cannot be told: {error}");
                }
            }
        }
    }

    fn say_dropped(&mut self, number: Number, ask: &Message) {
        self.say(&format!("[{number}] Dropped: {} no longer waits.", sender_of(ask)));
    }

    fn say(&mut self, line: &str) {
        self.news += line;
        self.news.push('\n');
    }

    fn ring(&self) {
        if io::stdout().is_terminal() {
            output::print_best_effort(BELL);
        }
    }

    fn show_news(&mut self) -> Result<(), Failure> {
        if self.queue.has_draft() {
            return Ok(());
        }
        self.say_which_is_current();
        if self.news.is_empty() {
            return Ok(());
        }

        let news = std::mem::take(&mut self.news);
        output::print(if self.is_terminal { format!("{ERASE_LINE}{news}{PROMPT}") } else { news })?;
        self.queue.note_shown(Instant::now());
        for message in self.unshown.drain(..) {
            message.ack();
        }
        Ok(())
    }

    /// Says which ask the next line answers, unless that is plain from the screen.
    fn say_which_is_current(&mut self) {
        let Some((number, ask)) = self.queue.current() else { return };
        let is_among_others = self.queue.len() > 1 && !self.news.is_empty();
        if !self.is_terminal || (self.announced == Some(*number) && !is_among_others) {
            return;
        }

        self.announced = Some(*number);
        let start =
            clip(ask.text().trim_start().lines().next().unwrap_or_default(), REMINDER_CHARS);
        let mut line = format!("Now answering [{number}] {}{}.", sender_of(ask), time_left(ask));
        if self.queue.len() > 1 {
            line +=
                &styled(DIM, format!(" An empty line skips to the next of {}.", self.queue.len()));
        }
        self.say(&line);
        self.quote(&start);
    }
}

fn sender_of(message: &Message) -> String {
    let from = message.from();
    match from.name() {
        Some(name) => Inert(&clip(name, NAME_CHARS)).to_string(),
        None => ShortIds::of([from]).get(from.id()),
    }
}

fn time_left(ask: &Message) -> String {
    match ask.remaining() {
        Some(remaining) => format!(" ({} left)", show_roughly(remaining)),
        None => String::new(),
    }
}
