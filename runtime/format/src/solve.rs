//! Checks a call's inputs against the manifest, and finds its dimensions.

use crate::{DType, Dimension, Manifest, Port, Result, Size, Sizes, Source, TensorView, bail, ensure, error};

impl Manifest {
    /// The carried dimensions after a reset.
    pub fn initial_sizes(&self) -> Sizes {
        self.carried().map(|(name, initial, _)| (name.clone(), initial)).collect()
    }

    /// The carried dimensions after a call that ended with `sizes`.
    pub fn next_sizes(&self, sizes: &Sizes) -> Result<Sizes> {
        self.carried().map(|(name, _, next)| Ok((name.clone(), next.evaluate(sizes)?))).collect()
    }

    fn carried(&self) -> impl Iterator<Item = (&String, i64, &Size)> {
        self.dimensions.iter().filter_map(|dimension| match &dimension.source {
            Source::Carried { initial, next } => Some((&dimension.name, *initial, next)),
            _ => None,
        })
    }

    /// Checks the number of inputs, and the type, the fixed extents and the length of each.
    pub fn check_tensors(&self, inputs: &[TensorView]) -> Result<()> {
        self.check_count(inputs.len())?;
        self.inputs.iter().zip(inputs).try_for_each(|(port, input)| port.check(input))
    }

    /// Checks the inputs, also against each other. Returns `carried` and the inputs' dimensions.
    pub fn solve(&self, inputs: &[TensorView], carried: &Sizes) -> Result<Sizes> {
        self.check_tensors(inputs)?;
        self.unify(inputs.iter().map(|input| input.shape), carried)
    }

    /// As [`Self::solve`], for inputs that are not in host memory.
    pub fn solve_shapes(&self, shapes: &[&[usize]], carried: &Sizes) -> Result<Sizes> {
        self.check_count(shapes.len())?;
        self.inputs.iter().zip(shapes).try_for_each(|(port, shape)| port.check_type(port.dtype, shape))?;
        self.unify(shapes.iter().copied(), carried)
    }

    fn check_count(&self, given: usize) -> Result<()> {
        let names = || self.inputs.iter().map(|port| &port.name).collect::<Vec<_>>();
        ensure!(given == self.inputs.len(), Input: "the model takes the inputs {:?}, but got {given} in all", names());
        Ok(())
    }

    fn unify<'a>(&self, shapes: impl Iterator<Item = &'a [usize]>, carried: &Sizes) -> Result<Sizes> {
        let mut sizes = carried.clone();
        for (port, shape) in self.inputs.iter().zip(shapes) {
            for (axis, (extent, &given)) in port.shape.iter().zip(shape).enumerate() {
                let Size::Dimension(name) = extent else { continue };
                let given = i64::try_from(given).unwrap_or(i64::MAX);
                let known = *sizes.entry(name.clone()).or_insert(given);
                if known != given {
                    let origin = if carried.contains_key(name) { "the state".into() } else { self.first_use_of(name) };
                    bail!(Input: "dimension {name:?} is {known} in {origin}, but {given} in axis {axis} of input {:?}",
                        port.name);
                }
            }
        }
        for dimension in self.dimensions.iter().filter(|dimension| dimension.source == Source::Input) {
            self.check_range(dimension, &sizes)?;
        }
        Ok(sizes)
    }

    fn check_range(&self, Dimension { name, min, max, .. }: &Dimension, sizes: &Sizes) -> Result<()> {
        let value = sizes.get(name).copied().ok_or_else(|| error!(Input: "no input gives dimension {name:?}"))?;
        let max = max.as_ref().map(|max| max.evaluate(sizes)).transpose()?;
        if value >= *min && max.is_none_or(|max| value <= max) {
            return Ok(());
        }
        let range = max.map_or(format!("{min} or more"), |max| format!("{min} to {max}"));
        let origin = self.first_use_of(name);
        Err(error!(Input: "dimension {name:?} is {value} in {origin}, but the model was compiled for {range}"))
    }

    fn first_use_of(&self, dimension: &str) -> String {
        let is_it = |extent: &Size| matches!(extent, Size::Dimension(name) if name == dimension);
        let describe =
            |port: &Port| Some(format!("axis {} of input {:?}", port.shape.iter().position(is_it)?, port.name));
        self.inputs.iter().find_map(describe).unwrap_or_else(|| "the state".into())
    }
}

impl Port {
    fn check_type(&self, dtype: DType, shape: &[usize]) -> Result<()> {
        let fits = |(extent, &given): (&Size, &usize)| !matches!(extent, Size::Constant(n) if *n as usize != given);
        let name = &self.name;
        if dtype != self.dtype || shape.len() != self.shape.len() || !self.shape.iter().zip(shape).all(fits) {
            let extents = self.shape.iter().map(|extent| match extent {
                Size::Constant(value) => value.to_string(),
                Size::Dimension(name) => name.clone(),
                Size::Operation(_) => "?".into(),
            });
            let expected = format!("{}[{}]", self.dtype, extents.collect::<Vec<_>>().join(", "));
            bail!(Input: "input {name:?} must be {expected}, but is {dtype}{shape:?}");
        }
        Ok(())
    }

    fn check(&self, &TensorView { dtype, shape, bytes }: &TensorView) -> Result<()> {
        self.check_type(dtype, shape)?;
        let (name, given) = (&self.name, bytes.len());
        let needed = shape.iter().try_fold(dtype.bytes(), |all, &extent| all.checked_mul(extent));
        ensure!(needed == Some(given), Input: "input {name:?} is {dtype}{shape:?}, but has {given} bytes");
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn solve(first: &[usize], second: &[usize]) -> Result<Sizes, String> {
        let manifest: Manifest = serde_json::from_str(
            r#"{"format_version": 2, "name": "m", "target": "c", "outputs": [], "files": [], "checksums": {},
                "arena_bytes": null, "weights_bytes": 0,
                "inputs": [{"name": "a", "dtype": "u8", "shape": ["n", 2]},
                           {"name": "b", "dtype": "u8", "shape": ["past", "n"]}],
                "dimensions": [{"name": "n", "min": 1, "max": 4, "source": "input"},
                               {"name": "past", "min": 0, "max": 9,
                                "source": {"carried": {"initial": 1, "next": {"sum": ["past", "n"]}}}}]}"#,
        )
        .unwrap();
        let view = |shape| TensorView { dtype: DType::U8, shape, bytes: &[0; 64][..shape.iter().product::<usize>()] };
        let sizes = manifest.solve(&[view(first), view(second)], &manifest.initial_sizes());
        sizes.and_then(|sizes| manifest.next_sizes(&sizes)).map_err(|error| error.to_string())
    }

    #[test]
    fn carried_dimensions_advance() {
        assert_eq!(solve(&[3, 2], &[1, 3]), Ok(Sizes::from([("past".into(), 4)])));
    }

    #[test]
    fn each_mismatch_names_its_cause() {
        let refusal = |first, second| solve(first, second).unwrap_err();
        assert_eq!(refusal(&[3, 3], &[1, 3]), r#"input "a" must be u8[n, 2], but is u8[3, 3]"#);
        assert_eq!(
            refusal(&[3, 2], &[1, 2]),
            r#"dimension "n" is 3 in axis 0 of input "a", but 2 in axis 1 of input "b""#
        );
        assert_eq!(refusal(&[3, 2], &[2, 3]), r#"dimension "past" is 1 in the state, but 2 in axis 0 of input "b""#);
        assert_eq!(
            refusal(&[5, 2], &[1, 5]),
            r#"dimension "n" is 5 in axis 0 of input "a", but the model was compiled for 1 to 4"#
        );
    }
}
