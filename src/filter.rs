//! AIP-160 filters over any message, checked against its descriptor.

use std::cmp::Ordering;
use std::marker::PhantomData;

use aip_160::{Comparator, Expression, Restriction};
use chrono::{DateTime, FixedOffset};
use prost_reflect::{Kind, MessageDescriptor, SerializeOptions};
use serde_json::Value;

use crate::cluster::json::{field_named, suggest_field};
use crate::pb::{self, director::OperationMetadata};
use crate::words::{quoted, suggest};

const MAX_BYTES: usize = 4096;

pub struct Filter<M>(Option<Predicate>, PhantomData<fn(M)>);

enum Predicate {
    All(Vec<Predicate>),
    Any(Vec<Predicate>),
    Not(Box<Predicate>),
    /// A bare word, which matches if any string in the message contains it.
    Mentions(String),
    Field(Vec<String>, Comparator, Literal),
}

enum Literal {
    /// `*`: the field is set.
    Anything,
    /// A key of a map.
    Key(String),
    Text(String),
    Flag(bool),
    Number(f64),
    Time(DateTime<FixedOffset>),
}

impl<M: prost::Name> Filter<M> {
    pub fn parse(text: &str) -> Result<Self, String> {
        if text.len() > MAX_BYTES {
            return Err(format!("is longer than {MAX_BYTES} bytes"));
        }
        let parsed = aip_160::parse_filter(text).map_err(|error| error.to_string())?;
        let test = parsed.expression.map(|expression| compile(&expression, &pb::descriptor::<M>()));
        Ok(Self(test.transpose()?, PhantomData))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    /// The one text that the filter allows in a field, if it is so strict. An index can then find the matches.
    pub fn required_text(&self, field: &str) -> Option<&str> {
        self.0.as_ref()?.required_text(field)
    }

    /// Refuses what is valid but is surely a slip: `or` in lowercase, which is only a word to look
    /// for, and a text that `field` never holds.
    pub fn without_slips(self, field: &str, known: &[&str]) -> Result<Self, String> {
        self.0.iter().try_for_each(|test| test.find_slip(field, known)).map(|()| self)
    }

    pub fn matches(&self, message: &M) -> bool {
        let Some(test) = &self.0 else { return true };
        let options = SerializeOptions::new().use_proto_field_name(true).skip_default_fields(false);
        pb::to_json(&pb::reflect(message), &options).is_ok_and(|json| test.holds(&json))
    }
}

fn compile(expression: &Expression, message: &MessageDescriptor) -> Result<Predicate, String> {
    let each = |parts: &[Expression]| {
        parts.iter().map(|part| compile(part, message)).collect::<Result<_, _>>()
    };
    Ok(match expression {
        Expression::And(parts) | Expression::Sequence(parts) => Predicate::All(each(parts)?),
        Expression::Or(parts) => Predicate::Any(each(parts)?),
        Expression::Not(inner) => Predicate::Not(Box::new(compile(inner, message)?)),
        Expression::Global(word) => Predicate::Mentions(words(word)?.join(".")),
        Expression::Restriction(restriction) => compile_restriction(restriction, message)?,
    })
}

fn words(comparable: &aip_160::Comparable) -> Result<Vec<&str>, String> {
    let member = comparable.as_member().ok_or("functions are not supported")?;
    Ok([&member.value].into_iter().chain(&member.fields).map(|word| word.as_str()).collect())
}

fn compile_restriction(
    restriction: &Restriction,
    message: &MessageDescriptor,
) -> Result<Predicate, String> {
    let aip_160::Arg::Comparable(argument) = &restriction.arg else {
        return Err("compare a field with one value, as in `a = 1 OR a = 2`".into());
    };
    let (text, comparator) = (words(argument)?.join("."), restriction.comparator);
    let (path, kind) = resolve(&words(&restriction.comparable)?, message)?;
    let wrong =
        |wanted: &str| format!("`{}` takes {wanted}, not {}", path.join("."), quoted(&text));
    let literal = match kind {
        _ if comparator == Comparator::Has && text == "*" => Literal::Anything,
        Kind::Message(map) if map.is_map_entry() && comparator == Comparator::Has => {
            Literal::Key(text)
        }
        Kind::Message(time) if time.full_name() == "google.protobuf.Timestamp" => {
            Literal::Time(text.parse().map_err(|_| wrong("a quoted RFC 3339 time"))?)
        }
        Kind::Message(_) => {
            return Err(format!("`{}` has parts; compare one, or use `:*`", path.join(".")));
        }
        Kind::Enum(values) if values.get_value_by_name(&text.to_uppercase()).is_none() => {
            let names: Vec<String> = values.values().skip(1).map(|it| it.name().into()).collect();
            return Err(wrong(&format!("one of its values ({})", names.join(", "))));
        }
        Kind::Enum(_) => Literal::Text(text.to_uppercase()),
        Kind::String | Kind::Bytes => Literal::Text(text),
        Kind::Bool => Literal::Flag(text.parse().map_err(|_| wrong("true or false"))?),
        _ => Literal::Number(text.parse().map_err(|_| wrong("a number"))?),
    };
    Ok(Predicate::Field(path, comparator, literal))
}

/// Resolves a field path. Returns it as the `.proto` files spell it, with the type of its last
/// field.
fn resolve(words: &[&str], message: &MessageDescriptor) -> Result<(Vec<String>, Kind), String> {
    let (mut path, mut kind) = (Vec::new(), Kind::Message(message.clone()));
    for word in words {
        let Kind::Message(mut parent) = kind else {
            return Err(format!("`{}` has no parts", path.join(".")));
        };
        if parent.is_map_entry() {
            path.push(word.to_string());
            kind = parent.map_entry_value_field().kind();
            continue;
        }
        if parent.full_name() == "google.protobuf.Any" && path == ["metadata"] {
            parent = pb::descriptor::<OperationMetadata>();
        }
        let field = field_named(&parent, word).ok_or_else(|| {
            format!("there is no field {}{}", quoted(word), suggest_field(&parent, word))
        })?;
        path.push(field.name().to_owned());
        kind = field.kind();
    }
    Ok((path, kind))
}

impl Predicate {
    fn required_text(&self, field: &str) -> Option<&str> {
        match self {
            Self::All(tests) => tests.iter().find_map(|test| test.required_text(field)),
            Self::Field(path, Comparator::Equal, Literal::Text(text)) if *path == [field] => {
                Some(&**text).filter(|text| !text.contains(['*', '\0']))
            }
            _ => None,
        }
    }

    fn find_slip(&self, field: &str, known: &[&str]) -> Result<(), String> {
        match self {
            Self::All(tests) | Self::Any(tests) => {
                tests.iter().try_for_each(|test| test.find_slip(field, known))
            }
            Self::Not(test) => test.find_slip(field, known),
            Self::Mentions(word) if ["and", "or", "not"].contains(&&**word) => {
                Err(format!("`{word}` must be in capitals"))
            }
            Self::Field(path, Comparator::Equal | Comparator::NotEqual, Literal::Text(text))
                if *path == [field] && !text.contains('*') && !known.contains(&&**text) =>
            {
                Err(format!("there is no {field} {}{}", quoted(text), suggest(text, known)))
            }
            _ => Ok(()),
        }
    }

    fn holds(&self, json: &Value) -> bool {
        match self {
            Self::All(tests) => tests.iter().all(|test| test.holds(json)),
            Self::Any(tests) => tests.iter().any(|test| test.holds(json)),
            Self::Not(test) => !test.holds(json),
            Self::Mentions(word) => match json {
                Value::String(text) => text.contains(word),
                Value::Array(items) => items.iter().any(|item| self.holds(item)),
                Value::Object(fields) => fields.values().any(|field| self.holds(field)),
                _ => false,
            },
            Self::Field(path, comparator, literal) => {
                any_at(json, path, &|found| compare(found, *comparator, literal))
            }
        }
    }
}

/// Whether `test` holds for the value at `path`. A list matches if any item does. A path through an
/// unset message never matches.
fn any_at(json: &Value, path: &[String], test: &dyn Fn(&Value) -> bool) -> bool {
    match (json, path.split_first()) {
        (Value::Array(items), _) => items.iter().any(|item| any_at(item, path, test)),
        (_, None) => test(json),
        (Value::Object(fields), Some((key, rest))) => {
            any_at(fields.get(key).unwrap_or(&Value::Null), rest, test)
        }
        _ => false,
    }
}

fn compare(found: &Value, comparator: Comparator, literal: &Literal) -> bool {
    let text = found.as_str();
    let ordering = match literal {
        Literal::Anything => {
            return !(found.is_null()
                || *found == false
                || text == Some("")
                || *found == serde_json::json!({}));
        }
        Literal::Key(key) => return found.get(key).is_some(),
        Literal::Text(part) if comparator == Comparator::Has => {
            return text.is_some_and(|text| text.contains(part.trim_matches('*')));
        }
        Literal::Text(pattern) => text.map(|text| {
            if matches_wildcard(text, pattern) { Ordering::Equal } else { text.cmp(pattern) }
        }),
        Literal::Flag(flag) => found.as_bool().map(|found| found.cmp(flag)),
        Literal::Number(number) => {
            found.as_f64().or_else(|| text?.parse().ok()).and_then(|n| n.partial_cmp(number))
        }
        Literal::Time(time) => text
            .and_then(|text| text.parse().ok())
            .map(|found: DateTime<FixedOffset>| found.cmp(time)),
    };
    match comparator {
        Comparator::NotEqual => ordering != Some(Ordering::Equal),
        Comparator::Equal | Comparator::Has => ordering.is_some_and(Ordering::is_eq),
        Comparator::LessThan => ordering.is_some_and(Ordering::is_lt),
        Comparator::LessThanOrEqual => ordering.is_some_and(Ordering::is_le),
        Comparator::GreaterThan => ordering.is_some_and(Ordering::is_gt),
        Comparator::GreaterThanOrEqual => ordering.is_some_and(Ordering::is_ge),
    }
}

/// Whether `text` matches `pattern`, which may begin or end with the wildcard `*`.
fn matches_wildcard(text: &str, pattern: &str) -> bool {
    let core = pattern.trim_matches('*');
    match (pattern.starts_with('*'), pattern.ends_with('*')) {
        (true, true) => text.contains(core),
        (true, false) => text.ends_with(core),
        (false, true) => text.starts_with(core),
        (false, false) => text == core,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::{fixtures, json};
    use crate::pb::director::Cluster;

    #[test]
    fn filters_select_as_aip_160_says() {
        let mut cluster = json::cluster(fixtures::json()).unwrap().0;
        cluster.name = "projects/p/locations/l/clusters/web".into();
        cluster.labels =
            [("env".into(), "prod".into()), ("cost-centre".into(), "42".into())].into();
        cluster.create_time = "2026-01-02T00:00:00Z".parse().ok();
        for (filter, expected) in [
            ("", true),
            ("labels.env = prod", true),
            ("labels.env = pro", false),
            ("labels.cost-centre = 42", true),
            ("labels.team != red", true),
            ("labels:env AND NOT labels:team", true),
            ("labels.team:*", false),
            ("name = \"*/web\" reconciling = false", true),
            ("labels.env = dev AND reconciling = true OR name:web", false),
            ("createTime > \"2026-01-02T00:30:00+01:00\"", true),
            ("create_time < \"2026-01-02T00:00:00Z\"", false),
            ("orchestrator.slurm.node_sets.static_node_count >= 10", false),
            ("orchestrator.slurm.nodeSets.id:gpu", true),
            ("highgpu -lustre", true),
        ] {
            assert_eq!(Filter::parse(filter).unwrap().matches(&cluster), expected, "{filter}");
        }
    }

    #[test]
    fn mistakes_are_refused_and_not_matched_with_nothing() {
        let complaint = |filter: &str| Filter::<Cluster>::parse(filter).err().expect(filter);
        assert_eq!(
            complaint("lables.env = x"),
            "there is no field `lables`; did you mean `labels`?"
        );
        assert_eq!(complaint("reconciling = yes"), "`reconciling` takes true or false, not `yes`");
        assert_eq!(complaint("name.x = 1"), "`name` has no parts");
        for filter in ["f(name)", "name = (", &"(".repeat(2000), &"a ".repeat(5000)] {
            assert!(!complaint(filter).is_empty());
        }
    }

    #[test]
    fn fuzzed_filters_are_refused_briefly_or_are_the_opposite_of_their_negation() {
        let cluster = json::cluster(fixtures::json()).unwrap().0;
        let samples = [
            "labels.env = prod AND NOT reconciling = true",
            "name:\"*c*\" OR (create_time > \"2026-01-01T00:00:00Z\" -labels:*)",
            "orchestrator.slurm.login_nodes.count >= 1",
        ];
        crate::seeded::fuzz!(&samples, |text| match Filter::<Cluster>::parse(text) {
            Ok(filter) => {
                let is_closed = text.matches('(').count() == text.matches(')').count();
                if let (Ok(opposite), true) =
                    (Filter::<Cluster>::parse(&format!("NOT ({text})")), is_closed)
                {
                    assert_ne!(filter.matches(&cluster), opposite.matches(&cluster));
                }
            }
            Err(why) => assert!(!why.is_empty() && why.len() < 2000, "{why}"),
        });
    }
}
