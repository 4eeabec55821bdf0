mod deadlines;
mod properties;
mod transitions;
