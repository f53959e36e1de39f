//! JSON as text. A document is never parsed into a tree: [`Json`] skips through its bytes to the requested value.
//!
//! ```
//! use mango_layer::json::{Fields, Json, Path, normalize_object};
//!
//! let text = normalize_object(br#"{ "location": {"lat": 59.9}, "name": "x", "name": "Oslo" }"#, &"the document")?;
//! assert_eq!(&*text, br#"{"location":{"lat":59.9},"name":"Oslo"}"#);
//! let document = Json(&text);
//! let latitude = document.field(&Path::parse("location.lat")?).found();
//! assert_eq!(latitude.and_then(Json::as_number), Some(59.9));
//! # Ok::<(), mango_layer::Error>(())
//! ```

mod document_view;
mod normalize;
mod number;
mod path;
mod projection;
mod skip;
mod value;

pub(crate) use document_view::DocumentView;
pub(crate) use normalize::{MAX_DEPTH, has_object_delimiters, remove_repeated_names, validate_stored_object};
pub use normalize::{normalize, normalize_object};
pub(crate) use number::Decimal;
pub use path::{Fields, Lookup, Path};
pub(crate) use projection::Projection;
pub use value::{Json, Kind, quote};
