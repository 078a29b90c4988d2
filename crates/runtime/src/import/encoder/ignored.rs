//! The fields that are known not to affect a vector, by file. Any other that is not read is refused.
//!
//! Each entry is a group of names, separated by spaces. A `*` stands for the rest of a name.

/// `config.json`
pub(super) const ARCHITECTURE: &[&str] = &[
    // Where the model came from.
    "transformers_version name_or_path name model_name language license finetuning_task task_specific_params",
    // Training. The values that `sinusoidal_pos_embds` starts from are among the weights.
    "*dropout *dropout_prob initializer_range gradient_checkpointing sinusoidal_pos_embds tf_legacy_loss",
    // How PyTorch does the same arithmetic, and what else it returns.
    "dtype torch_dtype use_bfloat16 torchscript attn_implementation chunk_size_feed_forward use_cache \
     return_dict output_attentions output_hidden_states output_past",
    // A task's head, which a vector does not pass through. A classifier's are read with its other settings.
    "id2label label2id num_labels problem_type pooler_* summary_* tie_word_embeddings tie_weights_ \
     sentence_transformers sbert_ce_default_activation_function",
    // The tokenizer's files say which tokens are special.
    "*_token_id eos_token_ids",
    // Generating text. transformers once saved these defaults with every model.
    "max_length min_length do_sample early_stopping num_beams num_beam_groups num_return_sequences \
     temperature top_k top_p typical_p *_penalty *no_repeat_ngram_size bad_words_ids *suppress_tokens prefix \
     output_scores return_dict_in_generate remove_invalid_values is_encoder_decoder tie_encoder_decoder",
    // Left by the first BERT models' conversion from TensorFlow, and never read by transformers.
    "directionality embedding_size emb_size",
];

/// BERT's names in a DistilBERT model's `config.json`, which transformers does not read there.
pub(super) const DISTILBERT: &[&str] = &["hidden_act intermediate_size layer_norm_eps"];

/// Fields of a ModernBERT model's `config.json`.
pub(super) const MODERN_BERT: &[&str] = &[
    // BERT's names, which transformers does not read there.
    "hidden_act layer_norm_eps position_embedding_type",
    // Training, and how PyTorch does the same arithmetic.
    "initializer_cutoff_factor sparse_pred* repad_logits_with_grad deterministic_flash_attn reference_compile",
    // The heads.
    "classifier_* decoder_bias",
];

/// `tokenizer_config.json`
pub(super) const TOKENIZER: &[&str] = &[
    // Where the tokenizer came from, and how it was loaded.
    "name_or_path vocab_file merges_file *tokenizer_file special_tokens_map_file is_local local_files_only \
     cache_dir revision use_auth_token backend use_fast from_slow verbose model_type",
    // Decoding, and offsets into the text.
    "clean_up_tokenization_spaces* errors trim_offsets",
    // The arguments of an earlier call, which sentence-transformers gives anew.
    "max_length stride truncation truncation_strategy padding pad_to_multiple_of pad_token_type_id \
     return_tensors",
    // For the tokenizers written in Python, which transformers no longer has.
    "do_basic_tokenize never_split sp_model_kwargs keep_accents legacy",
    // The class or `tokenizer.json` says what surrounds a text.
    "add_bos_token add_eos_token",
];

/// `sentence_bert_config.json`. The lengths and the expansion are only for `encode_query` and `encode_document`.
pub(super) const TRANSFORMER: &[&str] =
    &["backend cache_dir unpad_inputs query_length document_length query_expansion"];

/// The arguments in `sentence_bert_config.json` for loading the weights and the tokenizer.
pub(super) const LOADING: &[&str] =
    &["dtype torch_dtype attn_implementation add_pooling_layer use_fast trust_remote_code"];

/// `config_sentence_transformers.json`
pub(super) const MODEL: &[&str] = &["similarity_fn_name requirements"];

/// An entry of `modules.json`. Its `kwargs` name the arguments of `encode` that the module is given.
pub(super) const LISTING: &[&str] = &["idx kwargs"];

/// The settings of the later modules, which repeat the width of the vectors that they are given.
pub(super) const MODULE: &[&str] = &["embedding_dimension word_embedding_dimension in_features dimension"];

/// Whether `field` is in one of `groups`, or is metadata: the user's own, or a note such as `_name_or_path`.
pub(super) fn contains(groups: &[&str], field: &str) -> bool {
    let matches = |name: &str| match name.split_once('*') {
        Some((start, end)) => field.starts_with(start) && field.ends_with(end),
        None => field == name,
    };
    groups.iter().chain(&["_* metadata"]).flat_map(|group| group.split(' ')).any(matches)
}
