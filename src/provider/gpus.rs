//! The short names by which machine types refer to GPU models, on every provider.

/// Shortens a GPU's product name: drops the brand, and stops after the first word with a digit.
pub fn short_model(name: &str) -> String {
    let name = name.to_lowercase();
    let words = name
        .split(|c: char| !c.is_ascii_alphanumeric())
        .filter(|word| !["nvidia", "tesla", "geforce", "quadro"].contains(word));
    let mut model = String::new();
    for word in words {
        model += word;
        if word.contains(|c: char| c.is_ascii_digit()) {
            break;
        }
    }
    model
}

#[cfg(test)]
mod tests {
    use super::short_model;

    #[test]
    fn models_get_the_names_that_machine_types_use() {
        let names = [
            "NVIDIA H100 80GB HBM3",
            "NVIDIA A100-SXM4-80GB",
            "Tesla T4",
            "NVIDIA GeForce RTX 4090",
            "NVIDIA RTX A6000",
            "NVIDIA L40S",
            "NVIDIA-H100-80GB-HBM3",
            "NVIDIA-RTX-A6000",
            "nvidia-tesla-a100",
            "NVIDIA-GB200",
        ];
        assert_eq!(
            names.map(short_model),
            [
                "h100", "a100", "t4", "rtx4090", "rtxa6000", "l40s", "h100", "rtxa6000", "a100",
                "gb200"
            ]
        );
    }
}
