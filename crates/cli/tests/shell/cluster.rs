mod servers;

use std::fs;
use std::process::{Command, Stdio};

use self::servers::{Cluster, finish};
use crate::harness::{CONFIG_FOLDER, run};

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");
const ROWS: usize = 12 * 442;
const TREES: &str = "predict_table('models/diabetes_xgboost.json', '$TMP/t/*.parquet')";
const NETWORK: &str = "predict_value('models/diabetes.safetensors', features)";
/// Sums integers, which come to the same in any order.
const OWN_MODEL: &str = "SELECT file, sum((1000 * predicted_value)::BIGINT)
                         FROM predict_table('$TMP/model', '$TMP/t/*.parquet') GROUP BY file ORDER BY file";

fn save_model(cluster: &Cluster, example: &str) {
    let (draft, path) = (cluster.folder.path().join("draft"), cluster.folder.path().join("model"));
    fs::copy(format!("{ROOT}/models/{example}"), &draft).unwrap();
    fs::rename(draft, path).unwrap();
}

#[test]
fn two_executors_give_the_answers_of_one_process() {
    let cluster = Cluster::start();
    let executors = [&cluster.executor(&[]), &cluster.executor(&[])];
    cluster.wait_until_used(&executors);
    let cases = [
        (format!("SELECT id, predicted_value FROM {TREES} ORDER BY id"), "PredictExec", Some(ROWS)),
        (format!("SELECT id, {NETWORK} FROM '$TMP/t/*.parquet' ORDER BY id"), "PredictExec", Some(ROWS)),
        (
            format!("SELECT sex, count(*), max(predicted_value), round(avg(predicted_value), 6) FROM {TREES}
                     WHERE bmi > 35 GROUP BY sex ORDER BY sex"),
            "PredictExec",
            None,
        ),
        (format!("SELECT id FROM {TREES} ORDER BY predicted_value DESC, id LIMIT 10"), "PredictExec", Some(ROWS)),
        (
            "SELECT id FROM '$TMP/t/*.parquet' ORDER BY cosine_distance(v, [30, 90, 180, 110]), id LIMIT 10".into(),
            "PredictExec",
            Some(ROWS),
        ),
        (
            "SELECT q.id, d.id FROM (SELECT * FROM '$TMP/t/*.parquet' WHERE id % 500 = 7) q CROSS JOIN '$TMP/t/*.parquet' d
             QUALIFY row_number() OVER (PARTITION BY q.id ORDER BY l2_distance(q.v, d.v), d.id) <= 5 ORDER BY 1, 2".into(),
            "KnnJoinExec",
            None,
        ),
    ];
    for (sql, operator, rows) in cases {
        let before = executors.map(|executor| executor.rows_of(operator));
        let answer = cluster.query(&sql).success();
        assert!(answer.lines().count() > 2, "{sql}");
        assert_eq!(answer, cluster.alone(&sql), "{sql}");
        let given = [0, 1].map(|index| executors[index].rows_of(operator) - before[index]);
        assert!(
            !given.contains(&0) && rows.is_none_or(|rows| given[0] + given[1] == rows),
            "{sql}: {given:?}"
        );
    }
    for server in [executors[0], executors[1], &cluster.scheduler] {
        assert_eq!(server.lines_with("diabetes_xgboost.json, version").len(), 1);
        assert!(server.wait_for_line("listening on").contains("listening on 127.0.0.1:"));
    }
}

#[test]
fn settings_cross_and_each_executor_uses_its_own_hardware() {
    let cluster = Cluster::start();
    let mut simulated = Command::new(format!("{ROOT}/scripts/with-cuda-sim"));
    simulated.arg(env!("CARGO_BIN_EXE_dfpredict")).env_remove("CUDA_VISIBLE_DEVICES").stderr(Stdio::piped());
    simulated.env("XDG_CONFIG_HOME", CONFIG_FOLDER);
    let (with_gpu, without) =
        (cluster.executor_from(simulated, &["--profile", "profile.json"]), cluster.executor(&[]));
    cluster.wait_until_used(&[&with_gpu, &without]);

    let sql = format!("SELECT count(*) FROM '$TMP/t/*.parquet' WHERE {NETWORK} > 150");
    assert_eq!(cluster.query(&format!("SET predict.device = 'cuda'; {sql}")).success(), cluster.alone(&sql));
    assert!(with_gpu.rows_of("DeviceToHostExec") > 0 && with_gpu.rows_of("PredictExec") == 0);
    assert!(without.rows_of("DeviceToHostExec") == 0 && without.rows_of("PredictExec") > 0);
    cluster
        .query(&format!("SET predict.device = 'cuda'; SET predict.gpu_fallback = false; {sql}"))
        .assert_failure(1, "predict.gpu_fallback is false");

    let explain = format!("EXPLAIN SELECT predicted_value FROM {TREES} WHERE bmi > 35");
    assert!(cluster.query(&explain).success().contains("specialized=["));
    assert!(
        !cluster
            .query(&format!("SET predict.optimize = false; {explain}"))
            .success()
            .contains("specialized=[")
    );
}

#[test]
fn an_executor_that_dies_costs_only_time() {
    let cluster = Cluster::start();
    let (victim, survivor) = (cluster.executor(&[]), cluster.executor(&[]));
    cluster.wait_until_used(&[&victim, &survivor]);
    let sql = "SELECT file, count(embed('models/tiny_encoder', repeat('a b ', id % 30)))
               FROM '$TMP/t/*.parquet' GROUP BY file ORDER BY file";
    let mut client = cluster.submit(sql);
    victim.wait_for_line("tiny_encoder");
    drop(victim);
    assert!(client.try_wait().unwrap().is_none(), "the query ended before the executor did");
    let counts: String = (0..12).map(|file| format!("{file},442\n")).collect();
    assert_eq!(finish(client).success().split_once('\n').unwrap().1, counts);

    drop(survivor);
    cluster.query(sql).assert_failure(1, "executor");
}

#[test]
fn a_model_that_an_executor_cannot_have_is_named() {
    let cluster = Cluster::start();
    save_model(&cluster, "diabetes_xgboost.json");
    let (free, confined) = (cluster.executor(&[]), cluster.executor(&["--models-from", "t"]));
    cluster.wait_until_used(&[&free, &confined]);
    let refused = cluster.query(OWN_MODEL);
    refused.assert_failure(1, "confined");
    refused.assert_failure(1, &format!("{}/model", cluster.folder.path().display()));
    assert!(confined.lines_with("loaded").is_empty());
}

#[test]
fn a_model_that_is_missing_on_one_executor_is_named() {
    let cluster = Cluster::start();
    save_model(&cluster, "diabetes_xgboost.json");
    let folder = cluster.folder.path();
    // One path, which each process finds in its own working directory.
    let sql = OWN_MODEL.replace("$TMP/model", "/proc/self/cwd/model");
    let mut elsewhere =
        crate::harness::command(&["executor", "--scheduler", &cluster.address, "--threads", "1"]);
    elsewhere.env("TMPDIR", folder);
    let (has_it, lacks_it) = (cluster.executor(&[]), servers::Server::start(elsewhere, &folder.join("t")));
    cluster.wait_until_used(&[&has_it, &lacks_it]);

    let mut client = crate::harness::command(&["--cluster", &cluster.address, "-c"]);
    let client =
        client.arg(sql.replace("$TMP", folder.to_str().unwrap())).current_dir(folder).spawn().unwrap();
    finish(client).assert_failure(1, "/proc/self/cwd/model: ");
    assert_eq!(cluster.query(OWN_MODEL).success(), cluster.alone(OWN_MODEL));
}

#[test]
fn a_model_that_is_replaced_is_never_mixed_with_the_old_one() {
    let cluster = Cluster::start();
    save_model(&cluster, "diabetes_xgboost.json");
    let old = cluster.alone(OWN_MODEL);
    // With no executor yet, the query waits between planning and running.
    let client = cluster.submit(OWN_MODEL);
    cluster.scheduler.wait_for_line("loaded");
    save_model(&cluster, "diabetes_lightgbm.txt");
    let executors = [&cluster.executor(&[]), &cluster.executor(&[])];
    finish(client).assert_failure(1, "but the file now holds version");

    cluster.wait_until_used(&executors);
    let new = cluster.query(OWN_MODEL).success();
    assert!(new == cluster.alone(OWN_MODEL) && new != old);
}

#[test]
fn what_only_the_client_has_runs_there() {
    let cluster = Cluster::start();
    let sql = "CREATE TABLE few AS VALUES (7), (8); SELECT count(*) AS n FROM '$TMP/t/*.parquet' JOIN few ON id = column1";
    let local = cluster.query(sql);
    assert!(
        local.stderr.contains("runs here and not on the cluster, because few is not in files"),
        "{local:?}"
    );
    assert_eq!(local.success(), "n\n2\n");
    assert_eq!(
        cluster.query("SELECT inputs FROM model_info('models/iris.safetensors')").success(),
        "inputs\n4\n"
    );
}

#[test]
fn what_encoding_would_change_keeps_its_answer() {
    let cluster = Cluster::start();
    let _executor = cluster.executor(&[]);
    cluster.alone("COPY (SELECT id, bmi FROM '$TMP/t/*.parquet' WHERE id < 9) TO '$TMP/few.csv.gz' STORED AS CSV OPTIONS (compression gzip)");
    // With whether the query must stay in the client.
    let cases = [
        ("SELECT id FROM '$TMP/t/*.parquet' WHERE id < 9 ORDER BY id OFFSET 4", false),
        (
            "SELECT sum(id) FILTER (WHERE id > 2) OVER (ORDER BY id) AS n FROM '$TMP/t/*.parquet' WHERE id < 9",
            true,
        ),
        (
            "SELECT lag(nullif(id % 3, 1)) IGNORE NULLS OVER (ORDER BY id) AS n FROM '$TMP/t/*.parquet' WHERE id < 9",
            true,
        ),
        (
            "CREATE EXTERNAL TABLE z STORED AS CSV LOCATION '$TMP/few.csv.gz' OPTIONS (compression gzip);
             SELECT * FROM z ORDER BY id",
            false,
        ),
    ];
    for (sql, stays) in cases {
        let run = cluster.query(sql);
        assert_eq!(run.stderr.contains("because encoding the plan would change"), stays, "{sql}: {run:?}");
        assert_eq!(run.success(), cluster.alone(sql), "{sql}");
    }
}

#[test]
fn bare_file_names_array_functions_and_the_options_of_a_copy_cross() {
    let cluster = Cluster::start();
    let (executor, folder) = (cluster.executor(&[]), cluster.folder.path());
    cluster.alone("COPY (SELECT * FROM '$TMP/t/*.parquet' WHERE id < 3) TO '$TMP/few.parquet'");
    let sql =
        "COPY (SELECT id, max(array_length(v)), round(sum(l2_distance(v, v))) AS zero FROM 'few.parquet'
                     GROUP BY id ORDER BY id DESC) TO 'out.csv' OPTIONS (delimiter ';')";
    let mut client = crate::harness::command(&["--cluster", &cluster.address, "-c", sql]);
    finish(client.current_dir(folder).spawn().unwrap()).success();
    assert_eq!(
        fs::read_to_string(folder.join("out.csv")).unwrap(),
        "id;max(array_length(few.parquet.v));zero\n2;4;0.0\n1;4;0.0\n0;4;0.0\n"
    );
    assert_eq!(executor.rows_of("PredictExec"), 3);
}

#[test]
fn ctrl_c_cancels_the_job() {
    let cluster = Cluster::start();
    let executor = cluster.executor(&[]);
    let client = cluster.submit(
        "SELECT count(embed('models/tiny_encoder', repeat('a b ', (a.id + b.id) % 30)))
         FROM '$TMP/t/*.parquet' a CROSS JOIN '$TMP/t/*.parquet' b",
    );
    executor.wait_for_line("tiny_encoder");
    assert!(Command::new("kill").args(["-INT", &client.id().to_string()]).status().unwrap().success());
    finish(client).assert_failure(130, "ancelled");
    // The executor has one thread, and the first job would hold it for hours.
    assert_eq!(
        cluster.query("SELECT count(id) AS n FROM '$TMP/t/*.parquet' WHERE id % 9 < 9").success(),
        format!("n\n{ROWS}\n")
    );
}

#[test]
fn a_wrong_address_is_named() {
    let cluster = Cluster::start();
    let port = cluster.address.rsplit(':').next().unwrap().to_owned();
    run(&["scheduler", "--port", &port]).assert_failure(1, &format!("cannot listen on {}", cluster.address));
    run(&["--cluster", "localhost", "-c", "SELECT 1"]).assert_failure(2, "is not a host and a port");
    run(&["scheduler", "--bind", "0.0.0.0"]).assert_failure(1, "give this machine's name to advertise");
}
