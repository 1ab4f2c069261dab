//! Keeps the login user's authorized keys in step, and leaves other people's lines alone.

use std::{
    fs,
    os::unix::fs::lchown,
    path::{Path, PathBuf},
};

use crate::upgrade::{Error, transaction::Transaction};

/// Whom Ignition or cloud-init gave the keys to at first boot.
#[derive(Debug, PartialEq)]
struct Login {
    uid: u32,
    gid: u32,
    home: PathBuf,
}

pub(super) fn replace_keys(
    transaction: &mut Transaction,
    old: &[String],
    new: &[String],
) -> Result<(), Error> {
    if old == new {
        return Ok(());
    }
    let passwd = fs::read_to_string("/etc/passwd").map_err(Error::file("/etc/passwd"))?;
    let Login { uid, gid, home } =
        login(&passwd).unwrap_or(Login { uid: 0, gid: 0, home: "/root".into() });
    let own = |path: &Path| lchown(path, Some(uid), Some(gid)).map_err(Error::file(path));
    for (file, added) in [(".ssh/authorized_keys", new), (".ssh/authorized_keys.d/ignition", &[])] {
        let path = home.join(file);
        let before = fs::read_to_string(&path).unwrap_or_default();
        let after = with_keys(&before, old, added);
        if after != before {
            own(&transaction.write(&path, after.as_bytes(), 0o600)?)?;
            own(&home.join(".ssh"))?;
        }
    }
    Ok(())
}

fn login(passwd: &str) -> Option<Login> {
    let users = passwd.lines().filter_map(|line| {
        let [name, _, uid, gid, _, home, _] =
            line.split(':').collect::<Vec<_>>().try_into().ok()?;
        Some((name, Login { uid: uid.parse().ok()?, gid: gid.parse().ok()?, home: home.into() }))
    });
    let candidates = users.filter(|(name, login)| *name == "core" || login.uid == 1000);
    candidates.max_by_key(|(name, _)| *name == "core").map(|(_, login)| login)
}

fn with_keys(text: &str, removed: &[String], added: &[String]) -> String {
    let is_ours =
        |line: &str| removed.iter().chain(added).any(|key| line.trim_end().ends_with(key.trim()));
    let lines = text.lines().filter(|line| !is_ours(line)).chain(added.iter().map(String::as_str));
    lines.flat_map(|line| [line, "\n"]).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_hangars_keys_of_the_login_user_change() {
        let passwd =
            "root:x:0:0::/root:/bin/sh\ncore:x:500:501::/home/core:/bin/sh\nme:x:1000:1::/me:";
        assert_eq!(login(passwd), Some(Login { uid: 500, gid: 501, home: "/home/core".into() }));
        let old = ["ssh-rsa A".into()];
        let new = ["ssh-rsa B".into()];
        assert_eq!(
            with_keys("ssh-rsa A\nssh-rsa theirs\n", &old, &new),
            "ssh-rsa theirs\nssh-rsa B\n"
        );
    }
}
