//! The contract that every backend keeps. Each case ends with nothing left in the cloud.

use std::collections::HashMap;

use anyhow::{Context, Result, bail, ensure};
use axum::{
    http::StatusCode,
    response::{Html, IntoResponse, Response},
};
use base64::{Engine, prelude::BASE64_STANDARD};
use futures::{FutureExt, future::LocalBoxFuture};
use hangar_cloud::{Deletion, Error, ErrorClass, Presence, State};
use hangar_crds::platform::PlatformType;
use hangar_pki::random;
use hangar_stand_ins::front::Handling;
use libtest_mimic::Trial;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, copy_bidirectional},
    net::{TcpListener, TcpStream},
    sync::mpsc,
};

use super::{
    kills::{self, Route},
    operator::{Operator, SECRET, SWEEP_AFTER},
    peer::{Login, SharedPeer, Trouble},
};
use crate::harness::mentions;

/// The name of each backend's case in [`kills`]. `cargo xtask test` skips it unless it is `--full`.
pub(super) const KILLS: &str = "killing_the_controller_at_any_call_duplicates_and_leaks_nothing";

/// Starts a peer for one test.
pub(crate) type Start = fn() -> LocalBoxFuture<'static, Result<SharedPeer>>;

/// A trial, named `clouds::<backend>::<name>`, that runs `case` on a runtime of its own.
pub(crate) fn trial<F: Future<Output = Result<()>>>(
    backend: &str,
    name: &str,
    case: impl FnOnce() -> F + Send + 'static,
) -> Trial {
    crate::harness::async_trial(format!("clouds::{backend}::{name}"), case)
}

macro_rules! cases {
    ($backend:ident, $start:ident: $($case:ident),+ $(,)?) => {
        vec![$(trial($backend, stringify!($case), move || {
            async move { $case($start().await?).await }.boxed_local()
        })),+]
    };
}

pub(crate) fn trials(backend: &str, start: Start) -> Vec<Trial> {
    let mut trials = trials_without_a_login(backend, start);
    trials.extend(cases![backend, start:
        credentials_can_be_rotated_and_another_accounts_are_told_apart,
        tls_is_verified_and_a_proxy_is_used,
    ]);
    trials.push(trial(backend, KILLS, move || {
        kills::run(Route::ByTheSpec, async move |_| start().await).boxed_local()
    }));
    trials
}

/// For a backend that calls only the management cluster, as Hangar itself.
pub(crate) fn trials_without_a_login(backend: &str, start: Start) -> Vec<Trial> {
    cases![backend, start:
        a_death_before_or_after_any_call_duplicates_and_leaks_nothing,
        a_lost_answer_to_any_call_duplicates_and_leaks_nothing,
        machines_run_where_they_are_put_and_are_polled_together,
        reads_that_lag_neither_duplicate_nor_lose_a_machine,
        a_machine_deleted_before_it_can_be_seen_is_not_leaked,
        throttling_and_expired_tokens_are_outlasted,
        lists_are_read_to_their_last_page_and_unknown_states_are_not_failures,
        a_proxy_that_answers_everything_makes_no_machine_seem_gone,
        a_full_cloud_says_so_and_a_refusal_quotes_no_user_data,
        the_sweep_takes_only_its_own_clusters_strays,
        user_data_over_the_limit_is_refused_before_any_call,
    ]
}

/// Gives the first calls of each kind the `fates`, in turn, and lets the rest pass.
pub(super) fn on_each_kind_of_call<const N: usize>(
    peer: &SharedPeer,
    fates: [fn() -> Handling; N],
) {
    let (name, mut seen) = (peer.call_namer(), HashMap::<String, usize>::new());
    let is_for_the_cloud = peer.call_filter();
    peer.front().decide(move |call| {
        if !is_for_the_cloud(call) {
            return Handling::Pass;
        }
        let count = seen.entry(name(call)).and_modify(|count| *count += 1).or_default();
        fates.get(*count).map_or(Handling::Pass, |handling| handling())
    });
}

fn refusal<T>(outcome: Result<T>) -> Result<Error> {
    outcome.err().context("expected the cloud to refuse")?.downcast()
}

async fn a_death_before_or_after_any_call_duplicates_and_leaks_nothing(
    peer: SharedPeer,
) -> Result<()> {
    on_each_kind_of_call(&peer, [|| Handling::StallBefore, || Handling::StallAfter]);
    let mut operator = Operator::running(&peer, 1).await?;
    // Deletion may reuse kinds of call that creation has already been through.
    on_each_kind_of_call(&peer, [|| Handling::StallBefore, || Handling::StallAfter]);
    operator.finish().await?;
    ensure!(operator.deaths >= 8, "killed only {} times", operator.deaths);
    Ok(())
}

async fn a_lost_answer_to_any_call_duplicates_and_leaks_nothing(peer: SharedPeer) -> Result<()> {
    on_each_kind_of_call(&peer, [|| Handling::LoseAnswer]);
    Operator::running(&peer, 1).await?.finish().await
}

async fn machines_run_where_they_are_put_and_are_polled_together(peer: SharedPeer) -> Result<()> {
    let mut operator = Operator::new(&peer).await?;
    ensure!(operator.instance_cache.cloud().observe().await?.is_empty());
    let calls_to_poll = async |operator: &mut Operator| {
        operator.converge().await?;
        let before = peer.front().calls().len();
        operator.step().await?;
        anyhow::Ok(peer.front().calls().len() - before)
    };
    operator.add(1).await?;
    let for_one = calls_to_poll(&mut operator).await?;
    let offer = operator.add(2).await?;
    assert_eq!(calls_to_poll(&mut operator).await?, for_one);
    ensure!(offer.shape.cores > 0 && offer.shape.memory_mib > 0, "{offer:?}");

    for machine in &operator.machines {
        let Presence::Listed(instance) =
            operator.instance_cache.presence(machine, operator.now).await?
        else {
            bail!("a running machine is not listed")
        };
        assert_eq!(Some(&instance.provider_id), machine.spec.provider_id.as_ref());
        assert_eq!(instance.topology.instance_type, offer.topology.instance_type);
        assert_eq!(instance.topology.region, offer.topology.region);
        let mut domains = offer.failure_domains.iter();
        if let Some(domain) =
            domains.find(|d| Some(&d.name) == machine.spec.failure_domain.as_ref())
        {
            assert_eq!(instance.topology.zone.as_ref(), Some(&domain.zone));
        }
    }
    let gone = operator.machines.remove(1);
    ensure!(operator.instance_cache.cloud().exists(&gone).await?);
    operator.leaving.push(gone.clone());
    operator.converge().await?;
    operator.instance_cache.poll().await?;
    assert_eq!(operator.instance_cache.presence(&gone, operator.now).await?, Presence::Gone);
    operator.finish().await
}

/// Steps through lag, lost answers and restarts, until the cloud holds an instance.
async fn launch_unseen(peer: &SharedPeer) -> Result<Operator> {
    let mut operator = Operator::new(peer).await?;
    operator.add(1).await?;
    peer.inject(Some(Trouble::Lag)).await?;
    on_each_kind_of_call(peer, [|| Handling::LoseAnswer]);
    let launch = async |operator: &mut Operator| {
        if !operator.inventory().await?.instances.is_empty() {
            return Ok(Ok(()));
        }
        operator.restart()?;
        Ok(Err(operator.step().await?.join("; ")))
    };
    operator.until(launch).await?;
    peer.front().decide(|_| Handling::Pass);
    operator.restart()?;
    Ok(operator)
}

async fn reads_that_lag_neither_duplicate_nor_lose_a_machine(peer: SharedPeer) -> Result<()> {
    let mut operator = launch_unseen(&peer).await?;
    for _ in 0..4 {
        if let Err(error) = operator.step().await {
            assert_eq!(error.downcast::<Error>()?.class, ErrorClass::Transient);
        }
    }
    peer.inject(None).await?;
    operator.converge().await?;
    operator.finish().await
}

async fn a_machine_deleted_before_it_can_be_seen_is_not_leaked(peer: SharedPeer) -> Result<()> {
    let mut operator = launch_unseen(&peer).await?;
    operator.leaving.append(&mut operator.machines);
    for _ in 0..4 {
        operator.step().await?;
        let is_held = !operator.inventory().await?.instances.is_empty();
        ensure!(!(is_held && operator.leaving.is_empty()), "the Machine went before its instance");
    }
    peer.inject(None).await?;
    operator.finish().await
}

async fn throttling_and_expired_tokens_are_outlasted(peer: SharedPeer) -> Result<()> {
    let mut operator = Operator::new(&peer).await?;
    operator.add(1).await?;
    peer.inject(Some(Trouble::Throttling)).await?;
    assert_eq!(refusal(operator.step().await)?.class, ErrorClass::Throttled);
    peer.inject(None).await?;
    peer.expire_sessions().await?;
    operator.step().await.context("an expired token is renewed at once")?;
    operator.converge().await?;
    operator.finish().await
}

async fn lists_are_read_to_their_last_page_and_unknown_states_are_not_failures(
    peer: SharedPeer,
) -> Result<()> {
    let mut operator = Operator::running(&peer, 3).await?;
    peer.inject(Some(Trouble::TinyPages)).await?;
    let before = peer.front().calls().len();
    let listed = operator.instance_cache.cloud().observe().await?;
    assert_eq!(listed.len(), 3);
    for machine in &operator.machines {
        let instance = listed.iter().find(|instance| instance.key == machine.spec.key);
        let name = instance.and_then(|instance| instance.machine_name.as_ref());
        // A restore on another management cluster adopts instances by this name. Hosts cannot move.
        let can_move = machine.spec.template.platform.kind != PlatformType::Agent;
        assert_eq!(name, machine.metadata.name.as_ref().filter(|_| can_move));
    }
    ensure!(peer.front().calls().len() >= before + 3, "the peer did not page");

    peer.inject(Some(Trouble::UnknownState)).await?;
    operator.step().await?;
    let instances = operator.instance_cache.instances();
    let changing = instances.iter().filter(|listed| matches!(listed.state, State::Changing(_)));
    ensure!(changing.count() == 3, "{instances:?}");
    peer.inject(Some(Trouble::TinyPages)).await?;
    operator.finish().await
}

async fn a_proxy_that_answers_everything_makes_no_machine_seem_gone(
    peer: SharedPeer,
) -> Result<()> {
    let mut operator = Operator::running(&peer, 1).await?;
    let machine = operator.machines.first().cloned().context("no machine")?;
    let answers: [fn() -> Response; 4] = [
        || StatusCode::NOT_FOUND.into_response(),
        || (StatusCode::NOT_FOUND, Html("<html><h1>Not Found</h1></html>")).into_response(),
        || Html("<html><body>Please sign in</body></html>").into_response(),
        || axum::Json(serde_json::json!({})).into_response(),
    ];
    for answer in answers {
        peer.front().decide(move |_| Handling::Answer(answer()));
        let (instance_cache, status) = (&operator.instance_cache, answer().status());
        let error = refusal(instance_cache.poll().await.map_err(Into::into))?;
        ensure!(!error.to_string().contains('<'), "the page is quoted: {error}");
        ensure!(instance_cache.cloud().exists(&machine).await != Ok(false), "{status} means gone");
        let deletion = instance_cache.delete(&machine, operator.now).await;
        ensure!(deletion != Ok(Deletion::Finished), "{status} means deleted");
        ensure!(
            instance_cache.release().await != Ok(Deletion::Finished),
            "{status} means released"
        );
    }
    peer.front().decide(|_| Handling::Pass);
    operator.converge().await?;
    operator.finish().await
}

async fn a_full_cloud_says_so_and_a_refusal_quotes_no_user_data(peer: SharedPeer) -> Result<()> {
    let mut operator = Operator::new(&peer).await?;
    // The cloud refuses at once, or accepts and then reports an instance that cannot run.
    let complain = async |operator: &mut Operator| {
        operator.inventory().await?;
        let waits = match operator.step().await.map_err(anyhow::Error::downcast::<Error>) {
            Ok(waits) => waits,
            Err(Ok(error)) => return Ok(Ok((Some(error.class), error.to_string()))),
            Err(Err(other)) => return Err(other),
        };
        let stuck =
            operator.instance_cache.instances().iter().find_map(|instance| match &instance.state {
                State::Stuck(words) => Some((None, words.clone())),
                _ => None,
            });
        Ok(stuck.ok_or(waits.join("; ")))
    };
    for (trouble, expected) in
        [(Trouble::NoCapacity, ErrorClass::Capacity), (Trouble::Echo, ErrorClass::Invalid)]
    {
        operator.add(1).await?;
        peer.inject(Some(trouble)).await?;
        let (class, words) = operator.until(complain).await?;
        ensure!(class.unwrap_or(expected) == expected, "{class:?}: {words}");
        let encoded = BASE64_STANDARD.encode("#cloud-config\n#");
        ensure!(
            words.len() > 20 && !words.contains(SECRET) && !words.contains(&encoded),
            "{words}"
        );

        peer.inject(None).await?;
        // One that was refused runs now. One that is stuck has to be replaced.
        if class.is_some() {
            operator.converge().await?;
        }
        operator.leaving.append(&mut operator.machines);
        operator.converge().await?;
    }
    operator.finish().await
}

async fn credentials_can_be_rotated_and_another_accounts_are_told_apart(
    peer: SharedPeer,
) -> Result<()> {
    let mut operator = Operator::running(&peer, 1).await?;
    let identity = operator.instance_cache.cloud().identity().await?;
    peer.revoke_first_login().await?;
    assert_eq!(refusal(operator.step().await)?.class, ErrorClass::Auth);

    operator.log_in(Login::Elsewhere).await?;
    assert_ne!(operator.instance_cache.cloud().identity().await?, identity);
    operator.log_in(Login::Rotated).await?;
    assert_eq!(operator.instance_cache.cloud().identity().await?, identity);
    operator.converge().await?;
    operator.finish().await
}

async fn the_sweep_takes_only_its_own_clusters_strays(peer: SharedPeer) -> Result<()> {
    // The same cluster and pool names in the same account, as from another management cluster.
    let (mut operator, mut namesake) =
        (Operator::running(&peer, 2).await?, Operator::running(&peer, 1).await?);
    operator.machines.pop();
    let first_seen = operator.now;
    for _ in 0..3 {
        operator.step().await?;
    }
    assert_eq!(operator.inventory().await?.instances.len(), 2);
    operator.converge().await?;
    ensure!(operator.now >= first_seen + SWEEP_AFTER);

    // Deleting a cluster waits for no sweep.
    operator.machines.clear();
    operator.release().await?;
    namesake.converge().await?;
    namesake.finish().await
}

async fn tls_is_verified_and_a_proxy_is_used(peer: SharedPeer) -> Result<()> {
    let mut operator = Operator::new(&peer).await?;
    operator.log_in(Login::Distrustful).await?;
    mentions(&refusal(operator.step().await)?.to_string(), &["cannot be verified", "CA bundle"])?;
    assert_eq!(peer.front().calls().len(), 0);

    let proxy = TcpListener::bind("127.0.0.1:0").await?;
    operator.egress.https_proxy = Some(format!("http://{}", proxy.local_addr()?));
    let ((requests, mut heard), front) = (mpsc::unbounded_channel(), peer.front().address);
    tokio::spawn(async move {
        while let Ok((client, _)) = proxy.accept().await {
            let requests = requests.clone();
            tokio::spawn(async move {
                let (mut client, mut head) = (BufReader::new(client), String::new());
                while !head.ends_with("\r\n\r\n") && client.read_line(&mut head).await? > 0 {}
                requests.send(head)?;
                client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
                anyhow::Ok(
                    copy_bidirectional(&mut client, &mut TcpStream::connect(front).await?).await?,
                )
            });
        }
    });
    operator.restart()?;
    operator.log_in(Login::First).await?;
    operator.step().await?;
    mentions(&heard.try_recv()?, &[&format!("CONNECT {front} ")])
}

async fn user_data_over_the_limit_is_refused_before_any_call(peer: SharedPeer) -> Result<()> {
    let operator = Operator::new(&peer).await?;
    let noise: Result<String, _> = (0..2048).map(|_| random::text::<1024>()).collect();
    let (machine, user_data) = (operator.sample()?, format!("#cloud-config\n# {}\n", noise?));
    let outcome = operator.instance_cache.create(&machine, &user_data, operator.now).await;
    let error = refusal(outcome.map_err(Into::into))?;
    assert_eq!((error.class, peer.front().calls().len()), (ErrorClass::Invalid, 0));
    mentions(&error.to_string(), &["bytes, and", "takes at most"])
}
