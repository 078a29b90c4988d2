//! Graphs on sequences, on every instruction set. Attention is compared with f64 arithmetic.

use std::sync::Arc;

use datafusion_predict_runtime::Values;
use datafusion_predict_runtime::cpu::{Cpu, Network, TokensRead};
use datafusion_predict_runtime::ir::{
    Activation, Attention, BinaryOp, Graph, Linear, Op, RelativeBias, Span,
};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

/// Either side of each size of panel and group, and more in all than a tile.
const LENGTHS: [usize; 13] = [1, 2, 3, 0, 5, 8, 15, 16, 17, 31, 32, 33, 70];
const LONGEST: usize = 70;

fn random(rng: &mut StdRng, count: usize, spread: f32) -> Vec<f32> {
    (0..count).map(|_| rng.random_range(-spread..spread)).collect()
}

fn operand_width(attention: &Attention, width: usize) -> usize {
    width + 2 * attention.key_heads * (width / attention.heads)
}

fn attend(attention: &Attention, rows: &[f32], width: usize) -> Vec<f64> {
    let Attention { heads, key_heads, span, .. } = *attention;
    let (head_width, row_width) = (width / heads, operand_width(attention, width));
    let length = rows.len() / row_width;
    // `part` is 0 for the queries, 1 for the keys and 2 for the values. `column` is one of the queries.
    let at = |row: usize, part: usize, column: usize| {
        let shared = column / head_width / (heads / key_heads) * head_width + column % head_width;
        let column = if part == 0 { column } else { width + (part - 1) * key_heads * head_width + shared };
        f64::from(rows[row * row_width + column])
    };
    let mut results = Vec::new();
    for (query, head) in (0..length).flat_map(|query| (0..attention.heads).map(move |head| (query, head))) {
        let columns = head * head_width..(head + 1) * head_width;
        let weight = |key: usize| {
            if key + span.before < query || key > query + span.after {
                return 0.0;
            }
            let product: f64 = columns.clone().map(|column| at(query, 0, column) * at(key, 1, column)).sum();
            let term =
                |bias: &Arc<RelativeBias>| bias.terms[head * (2 * bias.reach + 1) + bias.reach + query - key];
            (product / (head_width as f64).sqrt() + f64::from(attention.bias.as_ref().map_or(0.0, term)))
                .exp()
        };
        let weights: Vec<f64> = (0..length).map(weight).collect();
        let total: f64 = weights.iter().sum();
        let mean =
            |column| weights.iter().enumerate().map(|(key, w)| w * at(key, 2, column)).sum::<f64>() / total;
        results.extend(columns.map(mean));
    }
    results
}

fn graph_of(attention: &Attention, width: usize, in_arena: bool) -> Arc<Graph> {
    let mut graph = Graph::new(operand_width(attention, width));
    if in_arena {
        graph.then(Op::Activation(Activation::Identity)).unwrap();
    }
    graph.then(Op::Attention(attention.clone())).unwrap();
    graph.into()
}

#[test]
fn it_matches_the_definition() {
    let mut rng = StdRng::seed_from_u64(1);
    // With a spread of 9, some scores are past what `exp` can give in f32.
    let span = |before, after| Span { before, after };
    for (heads, key_heads, head_width, span, spread, is_biased) in [
        (1, 1, 1, Span::ALL, 2.0, false),
        (3, 3, 5, Span::ALL, 2.0, true),
        (2, 2, 26, Span::ALL, 2.0, false),
        (8, 8, 32, Span::ALL, 1.0, true),
        (1, 1, 256, Span::ALL, 1.0, false),
        (2, 2, 4, Span::ALL, 9.0, false),
        (6, 2, 5, span(Span::ALL.before, 0), 2.0, false),
        (4, 1, 8, span(3, 0), 9.0, false),
        (2, 2, 16, span(20, 20), 2.0, true),
        (1, 1, 4, span(0, 0), 2.0, false),
    ] {
        let bias =
            RelativeBias { reach: LONGEST - 1, terms: random(&mut rng, heads * (2 * LONGEST - 1), 2.0) };
        let (attention, width) = (
            Attention { heads, key_heads, span, bias: is_biased.then(|| Arc::new(bias)) },
            heads * head_width,
        );
        let sequences =
            LENGTHS.map(|length| random(&mut rng, length * operand_width(&attention, width), spread));
        let expected: Vec<f64> = sequences.iter().flat_map(|rows| attend(&attention, rows, width)).collect();
        for (cpu, in_arena) in Cpu::all().into_iter().flat_map(|cpu| [(cpu, false), (cpu, true)]) {
            let network = Network::for_texts(cpu, &graph_of(&attention, width, in_arena), LONGEST).unwrap();
            let mut results = vec![f32::NAN; expected.len()];
            network.run_texts(&LENGTHS, &sequences.concat(), TokensRead::All, &mut results);
            for (&ours, exact) in results.iter().zip(&expected) {
                let is_close = (f64::from(ours) - exact).abs() < 2e-6 * f64::from(spread * spread);
                assert!(
                    is_close,
                    "{heads} heads of {head_width} on {}: {ours} is not {exact}",
                    cpu.instruction_set()
                );
            }
        }
    }
}

/// A block has other tiles and slabs than a network's rows, which must not change a sum's order.
#[test]
fn wide_layers_give_what_they_do_in_a_network() {
    let mut rng = StdRng::seed_from_u64(3);
    let mut graph = Graph::new(401);
    for (inputs, outputs, activation) in [(401, 128, Activation::Relu), (128, 70, Activation::Gelu)] {
        let (weights, bias) = (random(&mut rng, inputs * outputs, 0.1), random(&mut rng, outputs, 1.0));
        graph.then(Op::Linear(Linear { weights, bias, activation }.into())).unwrap();
    }
    let count: usize = LENGTHS.iter().sum();
    let (graph, rows) = (Arc::new(graph), random(&mut rng, count * 401, 1.0));
    for cpu in Cpu::all() {
        let (mut in_block, mut in_network) = (vec![f32::NAN; count * 70], vec![f32::NAN; count * 70]);
        Network::for_texts(cpu, &graph, LONGEST).unwrap().run_texts(
            &LENGTHS,
            &rows,
            TokensRead::All,
            &mut in_block,
        );
        cpu.compile(&graph).unwrap().run(&[Values::F32(&rows)], &mut in_network).unwrap();
        assert!(in_block == in_network, "{}", cpu.instruction_set());
    }
}

/// The graph reads its input after the last attention, as a model does that normalises before each layer.
#[test]
fn one_token_of_each_text_has_the_result_that_it_has_among_all() {
    let local = Attention { span: Span { before: 5, after: 2 }, ..Attention::new(2) };
    // Only plain attention is computed without keys and values, which takes weights of its own.
    assert!(further_bytes_for_one_token(&Attention::new(2)) > 0);
    assert_eq!(further_bytes_for_one_token(&local), 0);
}

/// Checks the results on the way.
fn further_bytes_for_one_token(attention: &Attention) -> usize {
    let mut further = 0;
    let (mut rng, mut graph) = (StdRng::seed_from_u64(4), Graph::new(20));
    let mut linear = |inputs: usize, outputs| {
        Op::Linear(
            Linear {
                bias: random(&mut rng, outputs, 0.5),
                ..Linear::new(random(&mut rng, inputs * outputs, 0.3), outputs)
            }
            .into(),
        )
    };
    for _ in 0..2 {
        let state = graph.output();
        graph.then(linear(20, 60)).unwrap();
        graph.then(Op::Attention(attention.clone())).unwrap();
        let mixed = graph.then(linear(20, 20)).unwrap();
        let sum = graph.push(Op::Binary(BinaryOp::Add), &[mixed, state]).unwrap();
        graph.push(Op::Binary(BinaryOp::Add), &[sum, Graph::INPUT]).unwrap();
    }
    let (graph, rows) = (Arc::new(graph), random(&mut rng, LENGTHS.iter().sum::<usize>() * 20, 1.0));
    for (cpu, read) in
        Cpu::all().into_iter().flat_map(|cpu| [(cpu, TokensRead::First), (cpu, TokensRead::Last)])
    {
        let (network, mut all) = (Network::for_texts(cpu, &graph, LONGEST).unwrap(), vec![0.0; rows.len()]);
        network.run_texts(&LENGTHS, &rows, TokensRead::All, &mut all);
        let (mut tokens, mut expected) = (all.chunks(20), Vec::<f32>::new());
        for length in LENGTHS {
            let text = Vec::from_iter(tokens.by_ref().take(length));
            expected.extend(
                if read == TokensRead::First { text.first() } else { text.last() }
                    .copied()
                    .unwrap_or_default(),
            );
        }
        let mut results = vec![f32::NAN; expected.len()];
        let before = network.needs_for_tokens(1).bytes;
        network.run_texts(&LENGTHS, &rows, read, &mut results);
        further = network.needs_for_tokens(1).bytes - before;
        let is_close = results.iter().zip(&expected).all(|(a, b)| (a - b).abs() < 1e-5);
        assert!(is_close, "{read:?} on {}", cpu.instruction_set());
    }
    further
}

#[test]
fn a_nan_stays_in_its_own_sequence() {
    let graph = graph_of(&Attention::new(1), 2, true);
    let mut rows = [1.0; 7 * 6];
    // The key of the second sequence's second row.
    rows[3 * 6 + 2] = f32::NAN;
    for cpu in Cpu::all() {
        let mut results = [0.0; 7 * 2];
        Network::for_texts(cpu, &graph, 3).unwrap().run_texts(
            &[2, 3, 2],
            &rows,
            TokensRead::All,
            &mut results,
        );
        assert_eq!(results.map(f32::is_nan), std::array::from_fn(|index| (4..10).contains(&index)));
    }
}

#[test]
fn the_arena_grows_with_the_block_and_not_with_the_longest_possible_sequence() {
    let graph = graph_of(&Attention::new(4), 32, true);
    let bytes = |longest, rows| {
        Network::for_texts(Cpu::detect(), &graph, longest).unwrap().needs_for_tokens(rows).arena_bytes
    };
    assert_eq!(bytes(4096, 2), bytes(16, 2));
    assert_eq!(bytes(4096, 3840), 2 * bytes(4096, 1920));
}

#[test]
fn attention_needs_texts_and_whole_heads() {
    let graph = graph_of(&Attention::new(1), 1, false);
    assert!(Cpu::detect().compile(&graph).unwrap().run(&[Values::F32(&[0.0; 3])], &mut [0.0]).is_err());
    assert!(Graph::new(12).then(Op::Attention(Attention::new(3))).is_err());
}
