//! What the XGBoost and LightGBM importers share.
