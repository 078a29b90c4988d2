-- A tour of datafusion-predict. From the repository root:
--
--   cargo run -p dfpredict -- -f examples/quickstart.sql

-- Score a Parquet file with a network trained in PyTorch: the five tumours most likely to be malignant.
-- A row with no features scores NULL, which DESC would put first.
SELECT id, predict_value('models/scorer.safetensors', features) AS risk
FROM 'models/data/breast_cancer.parquet'
ORDER BY risk DESC NULLS LAST, id
LIMIT 5;

-- Features can be ordinary columns. This model's metadata names its classes.
SELECT
    predict_label('models/iris.safetensors', sepal_length, sepal_width, petal_length, petal_width) AS species,
    count(*) AS flowers
FROM 'models/data/iris.csv'
GROUP BY species
ORDER BY species;

-- `predict` returns all of a model's outputs: here, one probability for each species.
SELECT id, predict('models/iris.safetensors', features) AS probabilities
FROM 'models/data/iris.parquet'
WHERE id IN (0, 70, 149)
ORDER BY id;

-- An XGBoost model knows its features' names, so it can find them in a table.
SELECT id, round(predicted_value) AS predicted, target
FROM predict_table('models/diabetes_xgboost.json', 'models/data/diabetes.parquet')
ORDER BY predicted_value DESC NULLS LAST, id
LIMIT 3;

-- The three flowers nearest to a new one.
SELECT id, features, round(l2_distance(features, [6.1, 2.8, 4.7, 1.25]), 3) AS distance
FROM 'models/data/iris.parquet'
ORDER BY l2_distance(features, [6.1, 2.8, 4.7, 1.25])
LIMIT 3;

-- What was read from a model file.
SELECT format, inputs, outputs, steps, parameters, assumed
FROM model_info('models/scorer.safetensors');
