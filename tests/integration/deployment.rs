//! The connectors of docker/, with the arguments and the secrets that their containers get.

use std::path::Path;

use serde_json::Value;

use crate::support::api::{ANY_PORT, Worker};
use crate::support::{Case, Pgwake, env};

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/docker");

fn documents(name: &str) -> Vec<Value> {
    serde_saphyr::from_multiple(&std::fs::read_to_string(Path::new(FOLDER).join(name)).unwrap()).unwrap()
}

fn texts(list: &Value) -> impl Iterator<Item = &str> {
    list.as_array().unwrap().iter().map(|item| item.as_str().unwrap())
}

#[track_caller]
fn check_offline(files: &[&str], environment: &[(&str, &str)]) {
    let found = Pgwake::spawn_with(&[&["check", "--offline"], files].concat(), environment).finish().expect(0, &[]);
    assert_eq!(found.stdout, "Connector shop\nno problems found; no server was contacted\n");
}

#[test]
fn the_compose_files_connector_is_whole() {
    let service = &documents("compose.yaml")[0]["services"]["pgwake"];
    let (source, target) = texts(&service["volumes"]).next().unwrap().trim_end_matches(":ro").split_once(':').unwrap();
    assert_eq!(texts(&service["command"]).collect::<Vec<_>>(), ["run", target]);
    let environment: Vec<_> = service["environment"].as_object().unwrap().keys().map(|name| (&**name, "any")).collect();
    check_offline(&[&format!("{FOLDER}/{source}")], &environment);
}

#[test]
fn the_manifests_replicas_pass_their_probes_and_take_over_from_each_other() {
    let case = Case::new("CREATE TABLE items (id int PRIMARY KEY); INSERT INTO items VALUES (1)");
    let manifest = documents("kubernetes.yaml");
    let container = &manifest[1]["spec"]["template"]["spec"]["containers"][0];
    let place = |text: &str| text.replace("/etc/pgwake", &format!("{}/pgwake", case.folder.path().display()));
    let mount = |index: usize, name: &str, text: &str| {
        let folder = place(container["volumeMounts"][index]["mountPath"].as_str().unwrap());
        std::fs::create_dir_all(&folder).unwrap();
        std::fs::write(Path::new(&folder).join(name), text).unwrap();
    };
    for (name, text) in manifest[0]["data"].as_object().unwrap() {
        mount(0, name, &place(text.as_str().unwrap()));
    }
    mount(1, "database-password", &env("PGPASSWORD"));
    mount(1, "api-password", "any");
    let variables = container["env"].as_array().unwrap().iter();
    let environment: Vec<_> =
        variables.map(|it| (it["name"].as_str().unwrap(), it["value"].as_str().unwrap_or("127.0.0.1"))).collect();
    let arguments: Vec<_> = texts(&container["args"]).map(place).collect();
    let mut arguments: Vec<_> = arguments.iter().map(String::as_str).collect();
    assert_eq!(arguments[..2], ["run", "--group"]);
    check_offline(&arguments[2..], &environment);

    let own = case.config.iter().filter(|(key, _)| *key != "database.password");
    let mut settings: Vec<_> = own.map(|(key, value)| format!("{key}={value}")).collect();
    settings.extend([format!("group.id={}", case.name), ANY_PORT.into()]);
    arguments.extend(settings.iter().flat_map(|setting| ["--set", setting]));
    let replica = || {
        let worker = Worker::new(Pgwake::spawn_with(&arguments, &environment));
        for probe in ["livenessProbe", "readinessProbe"] {
            let path = container[probe]["httpGet"]["path"].as_str().unwrap();
            worker.process.wait_until(probe, || worker.call("GET", path, None).0 == 200);
        }
        worker.send(401, "GET /connectors");
        worker.process
    };
    let first = replica();
    case.sync(&first);
    let second = replica();
    first.stop();
    case.sql("INSERT INTO items VALUES (2)");
    case.sync(&second);
    assert_eq!(case.operations("items"), "rc");
}
