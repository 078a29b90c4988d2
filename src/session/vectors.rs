//! Makes one token of a long vector that is written out as the argument of a distance, and one literal of that token.
//!
//! Otherwise each of its numbers is parsed, planned, copied and hashed as an expression, which for an embedding takes as
//! long as searching tens of thousands of rows.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Float64Array, Int64Array};
use datafusion::common::DFSchema;
use datafusion::common::utils::SingleRowListArrayBuilder;
use datafusion::error::Result;
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult};
use datafusion::logical_expr::{Expr, lit};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

use crate::functions::{LONGEST_WRITTEN, compares_vectors_by_name};

/// The numbers follow this, in a string that is the only element of its list.
const MARK: &str = "\0numbers ";

/// It leaves alone the statements whose text is kept, and shown later.
pub(super) fn join_numbers(tokens: Vec<TokenWithSpan>) -> Vec<TokenWithSpan> {
    let is_kept = |token: &TokenWithSpan| matches!(&token.token, Token::Word(word) if [Keyword::VIEW, Keyword::PREPARE, Keyword::FUNCTION].contains(&word.keyword));
    if tokens.len() <= 2 * LONGEST_WRITTEN || tokens.iter().any(is_kept) {
        return tokens;
    }
    // For each open bracket, whether it has the arguments of a distance.
    let (mut joined, mut open, mut rest) = (Vec::<TokenWithSpan>::new(), Vec::new(), &tokens[..]);
    while let Some(next) = rest.split_off_first() {
        let previous =
            || joined.iter().map(|own| &own.token).rfind(|own| !matches!(own, Token::Whitespace(_)));
        let numbers = match next.token {
            Token::LParen => {
                open.push(
                    matches!(previous(), Some(Token::Word(word)) if compares_vectors_by_name(&word.value)),
                );
                None
            }
            Token::LBracket => {
                let starts_list = matches!(previous(), Some(Token::LParen | Token::Comma))
                    || matches!(previous(), Some(Token::Word(word)) if word.keyword == Keyword::ARRAY);
                let is_argument = starts_list && open.last() == Some(&true);
                open.push(false);
                is_argument.then(|| numbers_at_start(rest)).flatten()
            }
            Token::RParen | Token::RBracket => open.pop().and(None),
            _ => None,
        };
        joined.push(next.clone());
        if let Some((text, length)) = numbers {
            joined.push(TokenWithSpan::new(Token::SingleQuotedString(text), next.span));
            rest = &rest[length..];
        }
    }
    joined
}

/// If `tokens` start with the elements of a long list of plain numbers: their marked text, and how many tokens they are.
fn numbers_at_start(tokens: &[TokenWithSpan]) -> Option<(String, usize)> {
    let (mut text, mut count, mut wants_number) = (MARK.to_owned(), 0, true);
    for (index, token) in tokens.iter().enumerate() {
        match (&token.token, wants_number) {
            (Token::Whitespace(_), _) => {}
            (Token::Minus, true) if !text.ends_with('-') => text.push('-'),
            // A longer integer might not fit 64 bits.
            (Token::Number(digits, false), true) if digits.len() < 19 || digits.contains(['.', 'e', 'E']) => {
                text.push_str(digits);
                (count, wants_number) = (count + 1, false);
            }
            (Token::Comma, false) => {
                text.push(',');
                wants_number = true;
            }
            (Token::RBracket, false) => {
                return (count > LONGEST_WRITTEN && !text.contains('_')).then_some((text, index));
            }
            _ => return None,
        }
    }
    None
}

/// Plans what [`join_numbers`] has joined, as the list that DataFusion would have made.
#[derive(Debug)]
pub(super) struct PlanNumbers;

impl ExprPlanner for PlanNumbers {
    fn plan_array_literal(&self, elements: Vec<Expr>, _: &DFSchema) -> Result<PlannerResult<Vec<Expr>>> {
        let numbers = || {
            let [only] = &elements[..] else { return None };
            let text = only.as_literal()?.try_as_str()??.strip_prefix(MARK)?;
            Some::<ArrayRef>(match text.contains(['.', 'e', 'E']) {
                true => Arc::new(Float64Array::from(
                    text.split(',').map(|own| own.parse().ok()).collect::<Option<Vec<f64>>>()?,
                )),
                false => Arc::new(Int64Array::from(
                    text.split(',').map(|own| own.parse().ok()).collect::<Option<Vec<i64>>>()?,
                )),
            })
        };
        Ok(match numbers() {
            Some(values) => {
                PlannerResult::Planned(lit(SingleRowListArrayBuilder::new(values).build_list_scalar()))
            }
            None => PlannerResult::Original(elements),
        })
    }
}
