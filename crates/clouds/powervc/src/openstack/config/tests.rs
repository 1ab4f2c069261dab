use super::*;

const FILE: &str = "\
clouds:
  site:
    auth:
      auth_url: https://site.test:5000
      username: kim
      password: hunter2
      project_name: web
";

fn read(files: &[(&str, &str)]) -> Result<Config, String> {
    let secret = files.iter().map(|&(key, text)| (key.into(), text.into())).collect();
    Config::read(&secret, "site")
}

fn password(files: &[(&str, &str)]) -> String {
    match read(files).unwrap().credentials {
        Credentials::Password { password, .. } => password,
        _ => panic!("not a password"),
    }
}

#[test]
fn a_password_is_the_text_that_was_typed() {
    for typed in ["0123", "1e3", "0x1F", "true", "no", "1.50", "a#b"] {
        assert_eq!(password(&[("clouds.yaml", &FILE.replace("hunter2", typed))]), typed);
    }
    let from_windows = format!("\u{feff}{}", FILE.replace('\n', "\r\n"));
    assert_eq!(password(&[("clouds.yaml", &from_windows)]), "hunter2");
}

#[test]
fn secure_yaml_and_merge_keys_are_applied() {
    let secure = "clouds: { site: { auth: { password: other } } }";
    assert_eq!(password(&[("clouds.yaml", FILE), ("secure.yaml", secure)]), "other");
    let merged = FILE.replace("site:\n", "base: &base\n") + "  site:\n    <<: *base\n";
    assert_eq!(password(&[("clouds.yaml", &merged)]), "hunter2");
}

#[test]
fn an_endpoint_can_be_overridden() {
    let file = format!("{FILE}    image_endpoint_override: https://images.test\n");
    let overrides = read(&[("clouds.yaml", &file)]).unwrap().overrides;
    assert_eq!(overrides, [(Service::Glance, "https://images.test".parse().unwrap())].into());
}

#[test]
fn each_mistake_is_named_and_the_password_never_is() {
    let with = |line: &str| format!("{FILE}    {line}\n");
    for (file, expected) in [
        (with("verify: false"), "has verify: false, but TLS is always verified"),
        (with("insecure: yes"), "has insecure: true"),
        (with("verify: hunter2"), "cannot be read at line 8"),
        (with("cacert: /etc/ca.pem"), "put its content in the key cacert"),
        (with("cert: /etc/me.pem"), "put its content in the key cert"),
        (with("interface: hunter2"), "use public, internal or admin"),
        (with("auth_type: v3oidcpassword"), "lacks the auth_type"),
        (with("profile: acme"), "add a key clouds-public.yaml"),
        (with("regions: [a]\n    region_name: b"), "not one of its regions"),
        (FILE.replace("hunter2", "[hunter2]"), "cannot be read at line 6"),
        (FILE.replace("hunter2", "*hunter2"), "cannot be read at line 6"),
        (FILE.replace("hunter2", "\"hunter2"), "cannot be read"),
        (FILE.replace("password", "passwd"), "has no auth.password"),
        (FILE.replace("project_name", "system_scope"), "has no auth.project_name"),
        (FILE.replace("https://", "http://"), "not a plain https URL"),
        (FILE.replace("https://", "https://kim:hunter2@"), "not a plain https URL"),
        (FILE.replace("site:\n", "other:\n"), "no entry site: add it, or choose one of other"),
        (String::new(), "has no entries"),
        ("#".repeat(300_000), "is over 256 KiB"),
    ] {
        let error = read(&[("clouds.yaml", &file)]).err().expect(expected);
        assert!(error.contains(expected) && !error.contains("hunter2"), "{expected}: {error}");
    }
}

#[test]
fn aliases_cannot_make_a_small_file_large() {
    let level = |n: usize| format!("a{n}: &a{n} [{}]\n", format!("*a{},", n - 1).repeat(9));
    let deep = format!("a0: &a0 x\n{}", (1..10).map(level).collect::<String>());
    let wide = format!("a: &a {}\nb: [{}]\n", "x".repeat(200_000), "*a,".repeat(50));
    for bomb in [deep, wide] {
        let error = read(&[("clouds.yaml", &(bomb + FILE))]).err().expect("it was read");
        assert!(error.contains("aliases"), "{error}");
    }
}

#[test]
fn a_corrupt_clouds_yaml_does_no_harm() {
    let sample =
        FILE.replace("site:\n", "base: &a\n") + "  site:\n    <<: *a\n    regions: [one]\n";
    hangar_generators::text(&sample, 8 << 20, |text| read(&[("clouds.yaml", text)]).is_ok());
}
