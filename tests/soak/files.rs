//! A model of each kind, in two versions that take each other's place.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::thread::sleep;
use std::time::{Duration, Instant};

use rand::Rng;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;

pub struct Slot {
    name: &'static str,
    /// A number for each row, with `MODEL` for the path.
    pub call: &'static str,
    /// In `models`. The second version of an encoder has other pooling.
    versions: [&'static str; 2],
}

const ENCODER: &str = "encoder";
const POOLING: &str = "1_Pooling/config.json";

pub const SLOTS: [Slot; 5] = [
    Slot {
        name: "network",
        call: "predict('MODEL', x, 1, x, 2)[1]",
        versions: ["iris.safetensors", "onnx/mlp_script.onnx"],
    },
    Slot {
        name: "boosted",
        call: "predict_value('MODEL', 50, 1, 20 + 9 * x, 90, 180, 100, 50, 4, 4 + x, 90)",
        versions: ["diabetes_xgboost.json", "diabetes_lightgbm.txt"],
    },
    Slot {
        name: "stump",
        call: "predict_value('MODEL', x)",
        versions: ["trees/xgboost-3.2/stump.json", "trees/lightgbm-4.7/stump.txt"],
    },
    Slot {
        name: "pipeline",
        call: "predict('MODEL', x, 1, x, 2)[1]",
        versions: ["onnx/forest_value.onnx", "iris_pipeline.onnx"],
    },
    Slot { name: ENCODER, call: "embed('MODEL', s)[1]", versions: ["tiny_encoder"; 2] },
];

impl Slot {
    pub fn path_in(&self, folder: &Path) -> String {
        folder.join(self.name).to_str().unwrap().to_owned()
    }

    pub fn create(&self, folder: &Path, version: usize) {
        if self.name == ENCODER {
            copy_folder(&Path::new("models").join(self.versions[0]), &folder.join(ENCODER));
        }
        let (file, content) = self.changing_file(folder, version);
        fs::write(file, content).unwrap();
    }

    fn changing_file(&self, folder: &Path, version: usize) -> (PathBuf, Vec<u8>) {
        if self.name != ENCODER {
            return (
                folder.join(self.name),
                fs::read(Path::new("models").join(self.versions[version])).unwrap(),
            );
        }
        let pooling =
            format!(r#"{{"embedding_dimension": 32, "pooling_mode": "{}"}}"#, ["mean", "cls"][version]);
        (folder.join(ENCODER).join(POOLING), pooling.into_bytes())
    }
}

/// By a rename or, as most libraries save, by emptying the file and writing it again. Returns how many times.
pub fn keep_replacing(folder: &Path, end: Instant, mut rng: StdRng) -> usize {
    let mut count = 0;
    while Instant::now() < end {
        let (path, content) = SLOTS.choose(&mut rng).unwrap().changing_file(folder, rng.random_range(0..2));
        if rng.random_bool(0.5) {
            fs::write(folder.join("draft"), content).unwrap();
            fs::rename(folder.join("draft"), path).unwrap();
        } else {
            let (mut file, parts) =
                (File::create(path).unwrap(), content.split_at(rng.random_range(0..content.len())));
            file.write_all(parts.0).unwrap();
            sleep(Duration::from_millis(rng.random_range(0..10)));
            file.write_all(parts.1).unwrap();
        }
        count += 1;
        sleep(Duration::from_millis(rng.random_range(0..20)));
    }
    count
}

fn copy_folder(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        match entry.path().is_dir() {
            true => copy_folder(&entry.path(), &to.join(entry.file_name())),
            false => drop(fs::copy(entry.path(), to.join(entry.file_name())).unwrap()),
        }
    }
}
