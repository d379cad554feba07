//! The tests' own view of the process table, which shares no code with the product's.

#[cfg(target_os = "linux")]
pub use self::from_proc as native;
#[cfg(not(target_os = "linux"))]
pub use self::from_tools as native;

#[cfg(target_os = "linux")]
pub mod from_proc {
    use std::fs;
    use std::path::Path;

    use rustix::process::Pid;

    pub fn working_in(folder: &Path) -> Vec<Pid> {
        let is_here =
            |pid: &Pid| fs::read_link(format!("/proc/{pid}/cwd")).is_ok_and(|to| to == folder);
        all().filter(is_here).collect()
    }

    pub fn children_of(parent: Pid) -> Vec<Pid> {
        all().filter(|&pid| status(pid, "PPid:") == Some(parent.to_string())).collect()
    }

    pub fn state(pid: Pid) -> Option<char> {
        status(pid, "State:")?.chars().next()
    }

    pub fn name(pid: Pid) -> Option<String> {
        status(pid, "Name:")
    }

    pub fn command_line(pid: Pid) -> Option<String> {
        let words = fs::read_to_string(format!("/proc/{pid}/cmdline")).ok()?;
        Some(words.trim_end_matches('\0').replace('\0', " "))
    }

    pub fn status(pid: Pid, field: &str) -> Option<String> {
        let status = fs::read(format!("/proc/{pid}/status")).ok()?;
        let status = String::from_utf8_lossy(&status);
        Some(status.lines().find_map(|line| line.strip_prefix(field))?.trim().into())
    }

    fn all() -> impl Iterator<Item = Pid> {
        let names = fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.file_name());
        names.filter_map(|name| Pid::from_raw(name.to_str()?.parse().ok()?))
    }
}

#[cfg(any(not(target_os = "linux"), feature = "like-macos"))]
pub mod from_tools {
    use std::path::Path;
    use std::process::{Command, Stdio};

    use rustix::process::{Pid, getuid};

    use crate::support::{KEEPER_NAME, pid};

    pub fn working_in(folder: &Path) -> Vec<Pid> {
        let lsof = if cfg!(target_os = "macos") { "/usr/sbin/lsof" } else { "lsof" };
        let user = getuid().as_raw().to_string();
        let (_, fields) = run(lsof, &["-nPbw", "-a", "-d", "cwd", "-u", &user, "-F", "pn"]);

        let mut found = Vec::new();
        let mut process = None;
        for line in fields.lines() {
            if let Some(number) = line.strip_prefix('p') {
                process = Some(pid(number));
            } else if line.strip_prefix('n').is_some_and(|path| Path::new(path) == folder) {
                found.extend(process);
            }
        }
        found
    }

    pub fn children_of(parent: Pid) -> Vec<Pid> {
        let (ps, table) = run("/bin/ps", &["-A", "-o", "pid=", "-o", "ppid="]);
        let rows = table.lines().filter_map(|line| line.trim().split_once(' '));
        let children = rows.filter(|(_, its_parent)| its_parent.trim() == parent.to_string());
        children.map(|(child, _)| pid(child)).filter(|&child| child != ps).collect()
    }

    pub fn state(pid: Pid) -> Option<char> {
        column(pid, "stat=")?.chars().next()
    }

    /// On macOS a keeper has a title, but keeps the name of its host's program.
    pub fn name(pid: Pid) -> Option<String> {
        let title = command_line(pid).filter(|title| title == KEEPER_NAME);
        title.or_else(|| column(pid, "ucomm="))
    }

    pub fn command_line(pid: Pid) -> Option<String> {
        column(pid, "args=")
    }

    fn column(pid: Pid, format: &str) -> Option<String> {
        let (_, text) = run("/bin/ps", &["-ww", "-o", format, "-p", &pid.to_string()]);
        Some(text.trim().to_owned()).filter(|text| !text.is_empty())
    }

    /// Returns the tool's own pid, and what it has printed.
    fn run(tool: &str, args: &[&str]) -> (Pid, String) {
        let mut command = Command::new(tool);
        let child = command.args(args).current_dir("/").stdout(Stdio::piped()).spawn().unwrap();
        let pid = Pid::from_child(&child);
        (pid, String::from_utf8_lossy(&child.wait_with_output().unwrap().stdout).into())
    }
}

#[test]
#[cfg(all(target_os = "linux", feature = "like-macos"))]
fn the_tools_tell_what_proc_does() {
    use crate::support::{self, Site, eventually};

    let site = Site::new();
    let mut bash = std::process::Command::new("bash");
    let mut bash = bash.args(["-c", "sleep 60 & wait"]).current_dir(site.path("")).spawn().unwrap();
    let parent = rustix::process::Pid::from_child(&bash);
    let sleeps = |&pid: &_| from_proc::name(pid).unwrap() == "sleep" && support::is_asleep(pid);
    eventually("its child sleeps", || from_proc::children_of(parent).iter().any(sleeps));

    let child = from_proc::children_of(parent)[0];
    assert_eq!(from_tools::children_of(parent), [child]);
    assert_eq!(from_tools::working_in(&site.path("")), site.processes());
    assert_eq!(from_tools::state(child), Some('S'));
    assert_eq!(from_tools::name(child).unwrap(), "sleep");
    assert_eq!(from_tools::command_line(child), from_proc::command_line(child));
    drop(site);
    bash.wait().unwrap();
    assert_eq!(from_tools::state(parent), None);
}
