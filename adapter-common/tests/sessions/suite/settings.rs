//! Which variable wins, and which are ignored.

use super::*;

#[test]
fn junk_and_sub_second_ask_timeouts_are_ignored_with_one_warning() {
    for value in ["soon", "-5000", "0", "999", "12abc", "NaN", "1e99"] {
        let world = World::socket(serve);
        let settings = Settings::from_vars([("PI_INTERCOM_ASK_TIMEOUT_MS", value)]);
        let events = events_of(|| {
            block_on(bounded(async {
                let a = Session::builder(settings.with_place(Place::in_folder(&world.folder)));
                let (a, [b]) = zip(async { a.connect().await.unwrap() }, world.join(["b"])).await;
                let _asked = pending(&a, &b).await;
                let left = b.graph().await.unwrap().edges()[0].remaining().unwrap();
                assert!(left > Duration::from_secs(500) && left <= DEFAULT_ASK_TIMEOUT, "{value}");
            }));
        });
        let [warning] = &events[..] else { panic!("{value}: {events:?}") };
        assert!(warning.contains("PI_INTERCOM_ASK_TIMEOUT_MS"));
    }
}

#[test]
fn the_first_good_variable_counts() {
    let timeout = |ours, pi| {
        let vars = [("UNWEDGE_ASK_TIMEOUT", ours), ("PI_INTERCOM_ASK_TIMEOUT_MS", pi)];
        Settings::from_vars(vars).ask_timeout().map(|timeout| timeout.as_millis())
    };
    assert_eq!(timeout("2 min", "1000"), Some(120_000));
    assert_eq!(timeout("500ms", "1000"), Some(1000));
    assert_eq!(timeout("", "junk"), None);
    let scopes = Settings::from_vars([("UNWEDGE_SCOPE", " "), ("PI_INTERCOM_SCOPE_ID", " team ")]);
    assert_eq!(scopes.scope().as_deref(), Some("team"));
    assert_eq!(scopes.with_scope("").scope(), None);
}

#[test]
fn the_default_folder_is_where_other_agents_are() {
    let home = tempfile::tempdir().unwrap();
    let (own, pi) =
        (home.path().join(".local/state/unwedge"), home.path().join(".pi/agent/intercom"));
    let folder = |extra: &[(&str, &str)]| {
        let vars = extra.iter().copied().chain([(if cfg!(windows) { "UserProfile" } else { "HOME" }, home.path().to_str().unwrap())]);
        Settings::from_vars(vars).place().unwrap().folder().map(Path::to_owned)
    };
    assert_eq!(folder(&[]).unwrap(), own);
    assert_eq!(folder(&[("PI_CODING_AGENT_DIR", "~/x")]).unwrap(), home.path().join("x/intercom"));
    std::fs::create_dir_all(&pi).unwrap();
    assert_eq!(folder(&[]).unwrap(), pi);
    let _own_broker = serve(&own);
    assert_eq!(folder(&[]).unwrap(), own);
    let _pi_broker = serve(&pi);
    assert_eq!(folder(&[]).unwrap(), pi);
    assert_eq!(folder(&[("UNWEDGE_DIR", "/d")]).unwrap(), std::path::absolute("/d").unwrap());
    assert_eq!(folder(&[("UNWEDGE_DIR", "/d"), ("UNWEDGE_SOCKET", "/s")]), None);
    assert!(matches!(Settings::default().place(), Err(PlaceError::NoHome)));
}
