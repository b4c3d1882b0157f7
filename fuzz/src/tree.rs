//! A protobuf or a flatbuffer as a tree of fields, so that one mutator serves both.

/// Fields of one class play the same part: they have the same id in the same kind of message.
pub type Class = (&'static str, u32);

#[derive(Clone, Debug, PartialEq)]
pub struct Message {
    /// Its name in the [`Schema`].
    pub kind: &'static str,
    pub fields: Vec<Field>,
}

/// Each element of a list is a field of its own, with the list's id.
#[derive(Clone, Debug, PartialEq)]
pub struct Field {
    pub id: u32,
    pub is_listed: bool,
    pub value: Value,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    /// A float is its bits.
    Number(i64, Width),
    Text(Vec<u8>),
    Data(Vec<u8>),
    Message(Message),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Width {
    Varint,
    Byte,
    Word,
    Long,
}

/// What a field holds.
#[derive(Clone, Copy)]
pub enum Holds {
    Child(&'static str),
    Children(&'static str),
    Numbers(Width),
    Text,
    Texts,
    Data,
    /// A member of a flatbuffer's union. Whatever looks like a list in it is one of such numbers.
    Options(Width),
}

/// The fields that are more than one number, by their message's kind and their id. The root's come first.
pub type Schema = &'static [(&'static str, u32, Holds)];

pub fn holds(schema: Schema, kind: &str, id: u32) -> Option<Holds> {
    schema.iter().find(|entry| (entry.0, entry.1) == (kind, id)).map(|entry| entry.2)
}

impl Value {
    pub fn number(&self) -> Option<i64> {
        if let Self::Number(number, _) = self { Some(*number) } else { None }
    }
}

impl Message {
    pub fn values(&self, id: u32) -> impl Iterator<Item = &Value> {
        self.fields.iter().filter(move |field| field.id == id).map(|field| &field.value)
    }

    pub fn values_mut(&mut self, id: u32) -> impl Iterator<Item = &mut Value> {
        self.fields.iter_mut().filter(move |field| field.id == id).map(|field| &mut field.value)
    }

    pub fn children_mut(&mut self, id: u32) -> impl Iterator<Item = &mut Message> {
        self.values_mut(id).filter_map(|value| if let Value::Message(child) = value { Some(child) } else { None })
    }

    /// A number that is absent is 0.
    pub fn number(&self, id: u32) -> i64 {
        self.values(id).find_map(Value::number).unwrap_or(0)
    }

    /// Calls `visit` on this message and on all that it holds.
    pub fn visit(&self, visit: &mut impl FnMut(&Message)) {
        visit(self);
        for field in &self.fields {
            if let Value::Message(child) = &field.value {
                child.visit(visit);
            }
        }
    }

    pub fn visit_mut(&mut self, visit: &mut impl FnMut(&mut Message)) {
        visit(self);
        for field in &mut self.fields {
            if let Value::Message(child) = &mut field.value {
                child.visit_mut(visit);
            }
        }
    }
}
