//! The badly behaved child of the tests on Windows, where there is no shell to write one in.
//!
//! Each argument is a step, such as `say:hello` or `flood:1000`. A step that starts a child gives it the steps
//! up to the matching `end`. While a process lives, it keeps a file in its working folder locked, and it exits
//! once that folder has a file named `quit`.

#[cfg(not(windows))]
fn main() {}

#[cfg(windows)]
fn main() {
    steps::run();
}

#[cfg(windows)]
mod steps {
    use std::io::{self, BufRead, Read, Write};
    use std::os::windows::fs::OpenOptionsExt;
    use std::os::windows::process::CommandExt;
    use std::path::Path;
    use std::process::{self, Command, Stdio};
    use std::time::{Duration, Instant};
    use std::{env, fs, thread};

    use serde_json::{Value, json};

    const DETACHED_PROCESS: u32 = 0x8;
    const CREATE_NEW_PROCESS_GROUP: u32 = 0x200;
    const CREATE_BREAKAWAY_FROM_JOB: u32 = 0x100_0000;

    const LIFETIME: Duration = Duration::from_secs(120);
    const TICK: Duration = Duration::from_millis(10);

    pub fn run() {
        let mut options = fs::File::options();
        let _alive =
            options.write(true).create(true).share_mode(0).open(alive_file(process::id())).unwrap();
        thread::spawn(|| {
            let start = Instant::now();
            while start.elapsed() < LIFETIME && !Path::new("quit").exists() {
                thread::sleep(5 * TICK);
            }
            process::exit(99);
        });

        let mut steps = env::args().skip(1);
        while let Some(step) = steps.next() {
            let (name, value) = step.split_once(':').unwrap_or((&step, ""));
            take(name, value, &mut steps);
            io::stdout().flush().unwrap();
        }
    }

    fn alive_file(pid: u32) -> String {
        format!("{pid}.alive")
    }

    fn take(step: &str, value: &str, rest: &mut impl Iterator<Item = String>) {
        let number = || value.parse::<u64>().unwrap();
        match step {
            "say" => println!("{value}"),
            "complain" => eprintln!("{value}"),
            "bytes" => {
                let bytes = value.split(',').map(|byte| u8::from_str_radix(byte, 16).unwrap());
                io::stdout().write_all(&bytes.collect::<Vec<_>>()).unwrap();
            }
            "flood" => {
                _ = io::copy(&mut io::repeat(b'x').take(number()), &mut io::stdout()).unwrap();
            }
            "flood-stderr" => {
                _ = io::copy(&mut io::repeat(b'x').take(number()), &mut io::stderr()).unwrap();
            }
            "cat" => {
                let mut buffer = [0; 8192];
                while let Ok(count @ 1..) = io::stdin().read(&mut buffer) {
                    io::stdout().write_all(&buffer[..count]).unwrap();
                    io::stdout().flush().unwrap();
                }
            }
            "args" => println!("{}", json!(rest.collect::<Vec<_>>())),
            "vars" => println!("{}", env::vars().collect::<Value>()),
            "listen" => drop(std::net::TcpListener::bind("127.0.0.1:0").unwrap()),
            "touch" => fs::write(value, "").unwrap(),
            "await" => {
                while !Path::new(value).exists() {
                    thread::sleep(TICK);
                }
            }
            "hang" => thread::sleep(LIFETIME),
            "exit" => process::exit(number() as i32),
            "hog" => std::mem::forget(std::hint::black_box(vec![1_u8; (number() as usize) << 20])),
            "tick" => loop {
                // A write that fails ends this process, as it does Node and Python.
                println!("tick");
                let mut file = fs::File::options().append(true).create(true).open(value).unwrap();
                file.write_all(b".").unwrap();
                thread::sleep(TICK);
            },
            "catch" => catch_break(),
            "child" | "quiet" | "daemon" | "escape" => start(step, rest),
            "relay" => {
                // Each generation starts the next, and exits.
                drop(Command::new(env::current_exe().unwrap()).arg("relay").spawn());
                process::exit(0);
            }
            "run" => {
                let status = Command::new(value).args(rest).status().unwrap();
                process::exit(status.code().unwrap());
            }
            "start" => drop(Command::new(value).args(own_steps(rest)).output().unwrap()),
            "mcp" => serve_mcp(),
            _ => panic!("there is no step {step}"),
        }
    }

    /// Takes the steps up to the matching `end`.
    fn own_steps(rest: &mut impl Iterator<Item = String>) -> Vec<String> {
        let mut depth = 1;
        let is_inside = |step: &String| {
            match step.as_str() {
                "child" | "quiet" | "daemon" | "escape" => depth += 1,
                "end" => depth -= 1,
                _ => {}
            }
            depth > 0
        };
        rest.take_while(is_inside).collect()
    }

    /// Starts a child, and waits until that runs.
    #[expect(clippy::zombie_processes, reason = "it is to be left behind")]
    fn start(kind: &str, rest: &mut impl Iterator<Item = String>) {
        let mut command = Command::new(env::current_exe().unwrap());
        command.args(own_steps(rest));
        if kind != "child" {
            command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
        }
        if kind == "daemon" || kind == "escape" {
            command.creation_flags(DETACHED_PROCESS | CREATE_NEW_PROCESS_GROUP);
        }
        let mut escaped = None;
        if kind == "escape" {
            escaped =
                command.creation_flags(DETACHED_PROCESS | CREATE_BREAKAWAY_FROM_JOB).spawn().ok();
            command.creation_flags(DETACHED_PROCESS);
        }
        let child = escaped.unwrap_or_else(|| command.spawn().unwrap());
        while !Path::new(&alive_file(child.id())).exists() {
            thread::sleep(TICK);
        }
    }

    /// Waits for Ctrl-Break, once it has said that it is ready for that.
    fn catch_break() {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(async {
            let mut breaks = tokio::signal::windows::ctrl_break().unwrap();
            println!("ready");
            breaks.recv().await;
        });
    }

    /// A server whose tools are `pid`, `hang` and `crash`.
    fn serve_mcp() {
        for line in io::stdin().lock().lines() {
            let request: Value = serde_json::from_str(&line.unwrap()).unwrap();
            let result = match (request["method"].as_str(), request["params"]["name"].as_str()) {
                (Some("initialize"), _) => {
                    let info = json!({"name": "unruly", "version": "1"});
                    json!({"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": info})
                }
                (_, Some("hang")) => continue,
                (_, Some("crash")) => process::exit(3),
                (_, Some("pid")) => {
                    json!({"content": [{"type": "text", "text": process::id().to_string()}]})
                }
                (Some("tools/list"), _) => json!({"tools": []}),
                _ => json!({}),
            };
            if !request["id"].is_null() {
                println!("{}", json!({"jsonrpc": "2.0", "id": request["id"], "result": result}));
            }
        }
    }
}
