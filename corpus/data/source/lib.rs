//! Shelf labels: EAN-13 barcodes, and names that fit the printer.

#[derive(Debug, PartialEq)]
pub enum BarcodeError {
    Length(usize),
    NotADigit(char),
    CheckDigit { found: u32, expected: u32 },
}

/// The digit that completes twelve others.
pub fn check_digit(digits: &[u32]) -> u32 {
    let mut sum = 0;
    for (index, digit) in digits.iter().enumerate() {
        let weight = if index % 2 == 0 { 1 } else { 3 };
        sum += digit * weight;
    }
    10 - sum % 10
}

/// Reads a barcode as it is printed, with or without spaces.
pub fn parse(text: &str) -> Result<Vec<u32>, BarcodeError> {
    let mut digits = Vec::with_capacity(13);
    for character in text.chars().filter(|c| !c.is_whitespace()) {
        match character.to_digit(10) {
            Some(digit) => digits.push(digit),
            None => return Err(BarcodeError::NotADigit(character)),
        }
    }
    if digits.len() != 13 {
        return Err(BarcodeError::Length(digits.len()));
    }
    let expected = check_digit(&digits[..12]);
    if digits[12] != expected {
        return Err(BarcodeError::CheckDigit { found: digits[12], expected });
    }
    Ok(digits)
}

/// Breaks a name into lines of at most `width` characters, between words.
pub fn wrap(name: &str, width: usize) -> Vec<String> {
    let mut lines: Vec<String> = Vec::new();
    for word in name.split_whitespace() {
        match lines.last_mut() {
            Some(line) if line.chars().count() + word.chars().count() < width => {
                line.push(' ');
                line.push_str(word);
            }
            _ => lines.push(word.to_string()),
        }
    }
    lines
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_a_barcode_with_spaces() {
        assert!(parse("2 000000 000015").is_ok());
    }

    #[test]
    fn a_check_digit_can_be_zero() {
        assert_eq!(parse("2000000000060").map(|digits| digits[12]), Ok(0));
    }

    #[test]
    fn wraps_between_words() {
        assert_eq!(wrap("Wood glue 50 ml", 10), ["Wood glue", "50 ml"]);
    }
}
