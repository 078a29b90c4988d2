//! `dfpredict`, a SQL shell for DataFusion with the functions of `datafusion-predict`.

fn main() -> std::process::ExitCode {
    dfpredict::run(std::env::args_os()).into()
}
