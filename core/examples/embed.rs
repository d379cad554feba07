//! The ledger in an event loop of your own: one thread owns it, and agents send it commands.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::Duration;

use unwedge_core::{Ending, Instant, Ledger, Refusal, SessionId};

/// Each ask's tag is the channel on which its asker hears the result.
type Asker = Sender<Result<Ending, Refusal>>;

enum Command {
    Ask { from: SessionId, to: SessionId, timeout: Duration, asker: Asker },
    ReplyToOldest { by: SessionId },
}

fn serve(mut ledger: Ledger<Asker>, commands: Receiver<Command>) {
    // The core has no clock: its time is the distance from any origin that we choose.
    let origin = std::time::Instant::now();
    let now = || Instant::ZERO + origin.elapsed();
    loop {
        // Sleep until the next command, or the next deadline.
        let sleep = ledger.poll_timeout().map_or(Duration::MAX, |due| due.duration_since(now()));
        match commands.recv_timeout(sleep) {
            Ok(Command::Ask { from, to, timeout, asker }) => {
                if let Err(refusal) = ledger.ask(now(), from, to, timeout, asker.clone()) {
                    tell(&asker, Err(refusal));
                }
            }
            Ok(Command::ReplyToOldest { by }) => {
                let oldest = ledger.waits().find(|(_, wait)| wait.to() == by).map(|(id, _)| id);
                let Some(ask) = oldest else { continue };
                // The reply is refused if the ask has just timed out.
                if let Err(refusal) = ledger.reply(now(), by, ask) {
                    eprintln!("the reply came too late: {refusal}");
                }
            }
            Err(RecvTimeoutError::Timeout) => ledger.handle_timeout(now()),
            Err(RecvTimeoutError::Disconnected) => return,
        }
        // Any input may end waits. Each comes out once, whatever ended it.
        while let Some(ended) = ledger.poll_ended() {
            let ending = ended.ending();
            tell(&ended.into_tag(), Ok(ending));
        }
    }
}

fn tell(asker: &Asker, result: Result<Ending, Refusal>) {
    if asker.send(result).is_err() {
        eprintln!("an asker has stopped listening");
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut ledger = Ledger::new();
    let (planner, worker) = (ledger.join(), ledger.join());
    let (commands, inbox) = mpsc::channel();
    std::thread::spawn(|| serve(ledger, inbox));
    let ask = |from, to, timeout| {
        let (asker, result) = mpsc::channel();
        commands.send(Command::Ask { from, to, timeout, asker }).map(|()| result)
    };

    let first = ask(planner, worker, Duration::from_secs(60))?;
    if let Err(refusal) = ask(worker, planner, Duration::from_secs(60))?.recv()? {
        println!("the worker may not ask back: {refusal}");
    }
    commands.send(Command::ReplyToOldest { by: worker })?;
    println!("the planner's ask: {:?}", first.recv()??);

    let unanswered = ask(worker, planner, Duration::from_millis(50))?;
    println!("the worker's ask: {:?}", unanswered.recv()??);
    Ok(())
}
