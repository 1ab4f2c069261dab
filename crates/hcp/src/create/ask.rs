//! The questions of `hcp create cluster` on a terminal. Each answer stands for a flag.

use std::{
    fmt::{self, Display},
    net::IpAddr,
    path::Path,
};

use anyhow::{Context, Result, ensure};
use clap::{CommandFactory, Parser};
use dialoguer::{Input, Password, Select, theme::Theme};
use hangar_cloud::ErrorClass;
use hangar_cloud_nutanix::{Choice, PrismInventory};
use hangar_crds::{platform::PlatformType, release::ReleaseSpec};
use hangar_validation::CATALOG;
use ipnet::IpNet;

use super::{
    ClusterOptions, cluster_flags,
    draft::certificates,
    platforms::{ClusterPlatform, nutanix::endpoint},
    pool_flags::is_url,
};
use crate::{check::check_name, cli::platform_word, egress, output};

/// Optional flags that are asked for as well as a platform's required ones.
const ALSO_ASKED: [&str; 2] = ["region", "aws_creds"];

#[derive(Parser)]
struct Answers {
    #[command(subcommand)]
    platform: ClusterPlatform,
}

/// A list hides the cursor, and Ctrl-C would leave the terminal without one.
struct VisibleCursor;

impl Theme for VisibleCursor {
    fn format_select_prompt(&self, f: &mut dyn fmt::Write, prompt: &str) -> fmt::Result {
        write!(f, "\x1b[?25h{prompt}:")
    }
}

/// Asks for each option that no flag has set.
pub(super) async fn complete(options: &mut ClusterOptions, releases: &[ReleaseSpec]) -> Result<()> {
    let kinds: Vec<_> = CATALOG.0.iter().map(|platform| platform.kind).collect();
    let kind = *choose("Platform", &kinds, ToString::to_string)?;
    if options.cluster.ssh_key.is_none() {
        options.cluster.ssh_key =
            optional("SSH public key file", file(cluster_flags::ssh_keys))?.map(Into::into);
    }
    let (platform, survey) = match kind {
        PlatformType::Nutanix => {
            nutanix().await.map(|(platform, survey)| (platform, Some(survey)))?
        }
        _ => (parse(kind, required_flags(kind)?)?, None),
    };
    options.platform = Some(platform);
    if kind == PlatformType::PowerVC && options.cluster.machine_cidr.is_empty() {
        options.cluster.machine_cidr.push(required("The subnet's range", str::parse::<IpNet>)?);
    }
    if options.cluster.base_domain.is_none() {
        options.cluster.base_domain = optional("Base domain", check_name)?;
    }
    if options.name.is_none() {
        options.name = Some(required("Cluster name", check_name)?);
    }
    if options.cluster.pull_secret.is_none() {
        options.cluster.pull_secret =
            optional("Pull secret file", file(cluster_flags::pull_secret))?.map(Into::into);
    }
    if kind == PlatformType::None {
        return Ok(());
    }
    let has_default =
        releases.iter().flat_map(|r| &r.node_images).any(|image| image.platform == kind);
    if options.pool.node_image.is_none() && !has_default {
        node_image(options, survey).await?;
    }
    if options.node_pool_replicas.is_none() {
        let workers: u16 = Input::new().with_prompt("Workers").default(2).interact()?;
        options.node_pool_replicas = Some(workers.into());
    }
    Ok(())
}

fn parse(kind: PlatformType, flags: Vec<String>) -> Result<ClusterPlatform> {
    let words = ["hcp".into(), platform_word(kind)].into_iter().chain(flags);
    Ok(Answers::try_parse_from(words)?.platform)
}

fn required_flags(kind: PlatformType) -> Result<Vec<String>> {
    let all = Answers::command();
    let flags =
        all.find_subcommand(platform_word(kind)).into_iter().flat_map(|c| c.get_arguments());
    let asked =
        flags.filter(|flag| flag.is_required_set() || ALSO_ASKED.contains(&flag.get_id().as_str()));
    let ask = |flag: &clap::Arg| {
        let help = flag.get_help().map(ToString::to_string).unwrap_or_default();
        let question =
            help.split('[').next().and_then(|h| h.split(". ").next()).unwrap_or_default();
        Ok(format!(
            "--{}={}",
            flag.get_long().unwrap_or_default(),
            required(question.trim(), anything)?
        ))
    };
    asked.map(ask).collect()
}

async fn nutanix() -> Result<(ClusterPlatform, PrismInventory)> {
    let mut flags = Vec::new();
    let (survey, elements, password) = log_in(&mut flags).await?;
    let element = choose("Prism Element", &elements, name)?;
    flags.push(format!("--prism-element={}", element.uuid));
    let containers = survey.containers(element).await?;
    if !containers.is_empty() {
        flags.push(format!(
            "--storage-container={}",
            choose("Storage container", &containers, name)?.uuid
        ));
    }
    let subnets = survey.subnets(element).await?;
    flags.push(format!("--subnet={}", choose("Subnet", &subnets, name)?.uuid));
    for (question, flag) in [("API VIP", "api-vip"), ("Ingress VIP", "ingress-vip")] {
        flags
            .extend(optional(question, str::parse::<IpAddr>)?.map(|vip| format!("--{flag}={vip}")));
    }
    let mut platform = parse(PlatformType::Nutanix, flags)?;
    if let ClusterPlatform::Nutanix(nutanix) = &mut platform {
        nutanix.password = Some(password);
    }
    Ok((platform, survey))
}

/// Logs in to Prism Central, asking again for any answer that it rejects. Returns the session, the
/// Prism Elements and the password.
async fn log_in(flags: &mut Vec<String>) -> Result<(PrismInventory, Vec<Choice>, String)> {
    let ask_address = || required("Prism Central", endpoint);
    let ask_user = || required("User", anything);
    let ask_password = || Password::new().with_prompt("Password").interact();
    let mut address = ask_address()?;
    let mut user = ask_user()?;
    let mut password = ask_password()?;
    let mut ca = None::<String>;
    loop {
        let (host, port) = endpoint(&address).map_err(anyhow::Error::msg)?;
        let trust = ca.as_deref().map(file(certificates)).transpose()?;
        let survey = PrismInventory::new(
            &egress::from_environment(),
            (&host, port),
            (&user, &password),
            trust,
        );
        let attempt = async {
            let survey = survey?;
            Ok::<_, hangar_cloud::Error>((survey.elements().await?, survey))
        };
        match attempt.await {
            Ok((elements, survey)) => {
                flags
                    .extend([format!("--prism-central={address}"), format!("--prism-user={user}")]);
                flags.extend(ca.map(|path| format!("--prism-ca-file={path}")));
                return Ok((survey, elements, password));
            }
            Err(error) if error.class == ErrorClass::Auth => {
                output::warn(
                    "Prism Central refuses this user or password, or lets it view no cluster",
                );
                user = ask_user()?;
                password = ask_password()?;
            }
            Err(error) => {
                output::warn(&error);
                let is_distrusted = error.to_string().contains("cannot be verified");
                ca = if is_distrusted {
                    optional("CA certificate file", file(certificates))?
                } else {
                    None
                };
                if ca.is_none() {
                    address = ask_address()?;
                }
            }
        }
    }
}

async fn node_image(options: &mut ClusterOptions, survey: Option<PrismInventory>) -> Result<()> {
    let images = match survey {
        Some(survey) => survey.disk_images().await?,
        None => Vec::new(),
    };
    let image = if images.is_empty() {
        required("Node image", anything)?
    } else {
        choose("Node image", &images, name)?.uuid.clone()
    };
    if is_url(&image) {
        options.pool.node_image_checksum = Some(required("Its SHA-256", anything)?);
    }
    options.pool.node_image = Some(image);
    Ok(())
}

fn name(choice: &Choice) -> String {
    output::printable(&choice.name)
}

fn choose<'a, T>(question: &str, choices: &'a [T], label: fn(&T) -> String) -> Result<&'a T> {
    ensure!(
        !choices.is_empty(),
        "this user sees no {question}: create one, or give the user a role"
    );
    let list = Select::with_theme(&VisibleCursor)
        .with_prompt(question)
        .items(choices.iter().map(label))
        .max_length(15);
    choices.get(list.default(0).interact()?).context("nothing was chosen")
}

/// Asks until `check` passes.
fn required<T, E: Display>(question: &str, check: impl Fn(&str) -> Result<T, E>) -> Result<String> {
    answer(question, |text| {
        if text.is_empty() { Err("this is needed".into()) } else { to_message(check(text)) }
    })
}

fn optional<T, E: Display>(
    question: &str,
    check: impl Fn(&str) -> Result<T, E>,
) -> Result<Option<String>> {
    let question = format!("{question} (optional)");
    let text =
        answer(&question, |text| if text.is_empty() { Ok(()) } else { to_message(check(text)) })?;
    Ok(Some(text).filter(|text| !text.is_empty()))
}

fn answer(question: &str, check: impl Fn(&str) -> Result<(), String>) -> Result<String> {
    let input = Input::<String>::new().with_prompt(question).allow_empty(true);
    Ok(input.validate_with(|text: &String| check(text.trim())).interact()?.trim().into())
}

fn to_message<T, E: Display>(checked: Result<T, E>) -> Result<(), String> {
    checked.map(drop).map_err(|error| format!("{error:#}"))
}

fn file(read: fn(&Path) -> Result<String>) -> impl Fn(&str) -> Result<String> {
    move |path| read(Path::new(path))
}

fn anything(_: &str) -> Result<()> {
    Ok(())
}
