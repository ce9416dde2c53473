//! An embedding, scaled to length 1 so that a dot product is the cosine.

#[derive(Clone, Debug)]
pub(super) struct Vector(Vec<f32>);

impl Vector {
    pub(super) fn new(numbers: &[f32]) -> Self {
        let length = numbers.iter().map(|it| it * it).sum::<f32>().sqrt();
        Self(numbers.iter().map(|it| it / length).collect())
    }

    pub(super) fn from_bytes(bytes: &[u8]) -> Self {
        Self(bytes.as_chunks().0.iter().map(|it| f32::from_le_bytes(*it)).collect())
    }

    pub(super) fn to_bytes(&self) -> Vec<u8> {
        self.0.iter().flat_map(|it| it.to_le_bytes()).collect()
    }

    pub(super) fn dimensions(&self) -> usize {
        self.0.len()
    }

    pub(super) fn similarity(&self, other: &Self) -> f64 {
        self.0.iter().zip(&other.0).map(|(a, b)| a * b).sum::<f32>().into()
    }
}
