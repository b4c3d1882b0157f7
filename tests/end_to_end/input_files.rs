//! Pictures, tensors and labels, fitted to inputs through the library.

use std::io::Cursor;
use std::path::Path;

use image::{DynamicImage, GrayImage, ImageBuffer, ImageFormat, Luma, Rgb, RgbImage, Rgba, RgbaImage};
use tosac::{DType, Extent, InputFile, InputSpec, Labels, Layout, PictureOptions, Result, Tensor};
use tosac_manifest::{Normalization, Quantization};
use tosac_middle::Scalar;

/// Such as `"f32: 1 3 ? 2..8"`.
fn input(text: &str) -> InputSpec {
    let (dtype, shape) = text.split_once(": ").unwrap();
    let extent = |word: &str| match word.split_once("..") {
        Some((min, max)) => Extent { min: min.parse().unwrap(), max: max.parse().unwrap(), ..Extent::OPEN },
        None => word.parse().map_or(Extent::OPEN, Extent::exactly),
    };
    let (dtype, shape) = (DType::from_name(dtype).unwrap(), Some(shape.split(' ').map(extent).collect()));
    InputSpec { name: "x".into(), dtype, shape, quantization: None, normalization: None }
}

fn quantized(text: &str) -> InputSpec {
    InputSpec { quantization: Some(Quantization { scale: 0.5, zero_point: -3 }), ..input(text) }
}

fn encoded(image: impl Into<DynamicImage>, format: ImageFormat) -> Vec<u8> {
    let mut file = Cursor::new(Vec::new());
    image.into().write_to(&mut file, format).unwrap();
    file.into_inner()
}

/// Two rows of two pixels, whose samples count up from 10 in tens.
fn counting_png() -> Vec<u8> {
    encoded(RgbImage::from_raw(2, 2, (1..=12).map(|n| 10 * n).collect()).unwrap(), ImageFormat::Png)
}

type Outcome = Result<(Vec<usize>, Vec<f64>)>;

fn fit(file: InputFile, input: &InputSpec, options: &PictureOptions) -> Outcome {
    let tensor = file.fit(input, options, false)?.tensor;
    assert_eq!(tensor.dtype(), input.dtype);
    Ok((tensor.shape().into(), tensor.scalars().map(|element| element.to_f64()).collect()))
}

fn fit_bytes(file: &[u8], input: &InputSpec, options: &PictureOptions) -> Outcome {
    fit(InputFile::parse(file.to_vec().into(), Path::new("x.bin"))?, input, options)
}

fn plainly(file: &[u8], spec: &str) -> Outcome {
    fit_bytes(file, &input(spec), &PictureOptions::default())
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(outcome: Result<T>, cause: &str) {
    let message = outcome.unwrap_err().to_string();
    assert!(message.contains(cause), "{message}");
}

#[test]
fn a_picture_takes_the_layout_of_its_input() {
    let planes = vec![10., 40., 70., 100., 20., 50., 80., 110., 30., 60., 90., 120.];
    let pixels: Vec<f64> = (1..=12).map(|n| f64::from(10 * n)).collect();
    let grey = vec![18., 48., 78., 108.];
    for (spec, shape, values) in [
        ("u8: 1 3 2 2", vec![1, 3, 2, 2], &planes),
        ("u8: 3 ? ?", vec![3, 2, 2], &planes),
        ("i32: ? ? ? 3", vec![1, 2, 2, 3], &pixels),
        ("u8: 2 2", vec![2, 2], &grey),
        ("u8: ? 2 2", vec![1, 2, 2], &grey),
        ("u8: 1 2 2 1", vec![1, 2, 2, 1], &grey),
        ("i8: 1 1 2 2", vec![1, 1, 2, 2], &vec![-110., -80., -50., -20.]),
    ] {
        assert_eq!(plainly(&counting_png(), spec), Ok((shape, values.clone())), "{spec}");
    }
    assert_refused(plainly(&counting_png(), "u8: 1 784"), "no rows and columns");
    assert_refused(plainly(&counting_png(), "u8: ? ? ? ?"), "--layout");
    assert_refused(plainly(&counting_png(), "u8: 1 3 8 3"), "--layout");
    let options = PictureOptions { layout: Some(Layout::Nhwc), bgr: true, ..PictureOptions::default() };
    assert_eq!(fit_bytes(&counting_png(), &input("u8: ? ? ? ?"), &options).unwrap().1[..4], [30., 20., 10., 60.]);
}

#[test]
fn pixels_are_scaled_only_as_stated() {
    let stated = |mean: &[f32], std: f32| Some(Normalization { mean: mean.into(), std: vec![std] });
    let options = PictureOptions { normalization: stated(&[10., 0., 40.], 10.), ..PictureOptions::default() };
    let first = |input: &InputSpec, options| fit_bytes(&counting_png(), input, options).unwrap().1[..3].to_vec();
    let with_metadata = InputSpec { normalization: stated(&[20.], 5.), ..input("f16: 2 2 3") };
    assert_eq!(first(&with_metadata, &options), [0., 2., -1.]);
    assert_eq!(first(&quantized("i8: 2 2 3"), &options), [-3., 1., -5.]);
    assert_eq!(first(&with_metadata, &PictureOptions::default()), [-2., 0., 2.]);
    for (spec, shape, values) in
        [("f32: 3 2 2", [3, 2, 2], [0., 0., 0., 0., 1.]), ("f32: 2 2 3", [2, 2, 3], [0., 1., -3., 0., 1.])]
    {
        let array = InputFile::Tensor(Tensor::from_vec(shape.into(), vec![10u8; 12]).unwrap());
        assert_eq!(fit(array, &input(spec), &options).unwrap().1[..5], values);
    }
    assert_refused(plainly(&counting_png(), "f32: 2 2 3"), "does not say how pixels are scaled");
    assert_refused(fit_bytes(&counting_png(), &input("f32: 2 2"), &options), "one for each channel");
    assert_refused(fit_bytes(&counting_png(), &input("u8: 2 2 3"), &options), "has no scale");
}

#[test]
fn a_byte_input_takes_the_same_pixels_from_a_picture_and_an_array() {
    let normalization = Some(Normalization { mean: vec![20.], std: vec![5.] });
    let with_metadata = InputSpec { normalization: normalization.clone(), ..quantized("u8: 2 2 3") };
    let pixels = Tensor::from_vec(vec![2, 2, 3], (1..=12u8).map(|n| 10 * n).collect()).unwrap();
    let stated = PictureOptions { normalization, ..PictureOptions::default() };
    for (options, first) in [(PictureOptions::default(), [10., 20., 30., 40.]), (stated, [0., 0., 1., 5.])] {
        let from_picture = fit_bytes(&counting_png(), &with_metadata, &options);
        assert_eq!(from_picture, fit(InputFile::Tensor(pixels.clone()), &with_metadata, &options));
        assert_eq!(from_picture.unwrap().1[..4], first);
    }
}

#[test]
fn every_kind_of_pixel_gives_the_same_levels() {
    for file in [
        encoded(GrayImage::from_pixel(2, 2, Luma([77])), ImageFormat::Png),
        encoded(GrayImage::from_pixel(9, 9, Luma([77])), ImageFormat::Jpeg),
        encoded(ImageBuffer::from_pixel(2, 2, Luma([77u16 * 257])), ImageFormat::Png),
        encoded(RgbaImage::from_pixel(5, 3, Rgba([77, 77, 77, 200])), ImageFormat::Png),
    ] {
        assert_eq!(plainly(&file, "u8: 2 2 3").unwrap().1, [77.; 12]);
    }
    let ink = RgbaImage::from_fn(2, 2, |x, _| Rgba([0, 0, 0, 255 * x as u8]));
    assert_refused(plainly(&encoded(ink, ImageFormat::Png), "u8: 2 2"), "only its transparency varies");
}

#[test]
fn resizing_averages_and_keeps_open_sizes_in_proportion() {
    let stripes = GrayImage::from_fn(60, 30, |x, _| Luma([if x % 3 == 0 { 240 } else { 0 }]));
    let file = encoded(stripes, ImageFormat::Png);
    assert_eq!(plainly(&file, "u8: 5 5").unwrap().1[1..4], [80.; 3]);
    for (spec, shape) in [("1 ? ?", [1, 30, 60]), ("1 10 ?", [1, 10, 20]), ("1 2..40 2..40", [1, 20, 40])] {
        assert_eq!(plainly(&file, &format!("u8: {spec}")).unwrap().0, shape);
    }
    let ramp = encoded(GrayImage::from_fn(6, 2, |x, _| Luma([x as u8])), ImageFormat::Png);
    let crop = PictureOptions { crop: true, ..PictureOptions::default() };
    assert_eq!(fit_bytes(&ramp, &input("u8: 2 2"), &crop).unwrap().1, [2., 3., 2., 3.]);
}

#[test]
fn a_jpeg_is_turned_upright_and_must_be_whole_and_bounded() {
    let bright_left = RgbImage::from_fn(32, 16, |x, _| Rgb([if x < 16 { 255 } else { 0 }; 3]));
    let file = encoded(bright_left, ImageFormat::Jpeg);
    // One EXIF entry: orientation 6, a quarter turn clockwise.
    let exif = b"\xff\xe1\0\x22Exif\0\0MM\0*\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0\x06\0\0\0\0\0\0";
    let (shape, values) = plainly(&[&file[..2], exif, &file[2..]].concat(), "u8: 1 ? ?").unwrap();
    assert!(shape == [1, 32, 16] && values[15] > 250. && values[31 * 16] < 5., "{shape:?} {values:?}");

    assert_refused(plainly(&file[..file.len() - 9], "u8: 2 2"), "truncated");
    assert_refused(plainly(&counting_png()[..50], "u8: 2 2"), "truncated");
    let (mut huge, frame) = (file.clone(), file.windows(2).position(|marker| marker == b"\xff\xc0").unwrap());
    huge[frame + 5..frame + 9].fill(0x3f);
    assert_refused(plainly(&huge, "u8: 2 2"), "over the limit");
}

#[test]
fn types_are_converted_unless_a_value_would_change() {
    fn convert(value: impl Into<Scalar>, input: InputSpec) -> Result<f64> {
        Ok(input.convert(&Tensor::scalar(value), &PictureOptions::default())?.tensor.at(0).to_f64())
    }
    let (double, byte) = (|value| Scalar::from_f64(DType::F64, value), Scalar::from_i64(DType::U8, 1));
    assert_eq!(convert(double(0.1), input("f32: 1")), Ok(0.1f32.into()));
    assert_eq!(convert(-7i64, input("i32: 1")), Ok(-7.));
    assert_eq!(convert(3f32, input("i64: 1")), Ok(3.));
    assert_eq!(convert(1i64, input("bool: 1")), Ok(1.));
    assert_eq!(convert(double(1.3), quantized("i8: 1")), Ok(0.));
    assert_eq!(convert(1e9f32, quantized("i8: 1")), Ok(127.));
    assert_eq!(convert(-100i64, quantized("i8: 1")), Ok(-100.));
    for changed in [
        convert(1i64 << 31, input("i32: 1")),
        convert(-1i64, input("u64: 1")),
        convert((1i64 << 53) + 1, input("f64: 1")),
        convert(2i32, input("bool: 1")),
        convert(0.5f32, input("i32: 1")),
        convert(f32::NAN, input("i32: 1")),
        convert(double(1e300), input("f32: 1")),
    ] {
        assert_refused(changed, "cannot hold");
    }
    assert_refused(convert(f32::NAN, quantized("i8: 1")), "NaN");
    assert_refused(convert(byte, input("f32: 1")), "how pixels are scaled");
    assert_refused(convert(byte, quantized("i8: 1")), "real values or quantized ones");
}

#[test]
fn only_axes_of_one_are_added_or_dropped() {
    let shape_for = |shape: &[usize], spec: &str| {
        let tensor = Tensor::from_vec(shape.into(), vec![0u8; shape.iter().product()]).unwrap();
        fit(InputFile::Tensor(tensor), &input(spec), &PictureOptions::default()).map(|(shape, _)| shape)
    };
    assert_eq!(shape_for(&[7], "u8: ? ?"), Ok(vec![1, 7]));
    assert_eq!(shape_for(&[5, 5], "u8: 1 5 5 1"), Ok(vec![1, 5, 5, 1]));
    assert_eq!(shape_for(&[2, 6], "u8: 3 4"), Ok(vec![2, 6]));
    assert_refused(shape_for(&[1, 8, 8, 3], "u8: 1 3 8 8"), "its channels come first");
}

#[test]
fn raw_data_settles_at_most_one_size() {
    let bytes = [1, 0, 2, 0, 3, 0, 0, 1];
    assert_eq!(plainly(&bytes, "i16: ? 2"), Ok((vec![2, 2], vec![1., 2., 3., 256.])));
    assert_eq!(plainly(b"{}", "u8: 2"), Ok((vec![2], vec![123., 125.])));
    assert_refused(plainly(&bytes, "f32: 3"), "it has 8 bytes, but the input, f32[3], takes 12");
    assert_refused(plainly(&bytes, "f32: ? 3"), "a multiple of 12");
    assert_refused(plainly(&bytes, "u8: ? ?"), "several sizes open");
    assert_refused(plainly(&bytes, "bool: 8"), "0 or 1");
}

fn names(file: &[u8], classes: usize) -> Result<Vec<String>> {
    Ok(Labels::parse(file)?.for_classes(classes)?.into_iter().map(|label| label.name).collect())
}

#[test]
fn labels_are_read_as_people_save_them() {
    let utf16: Vec<u8> = "\u{feff}cat\r\nsea lion, seal\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    let files = [
        "cat\nsea lion, seal",
        "\u{feff}cat\r\n\r\nsea lion, seal \r\n\r\n",
        "background\ncat\nsea lion, seal\n",
        "1 sea lion, seal\n0 cat\n",
        "1: cat\n2: sea lion, seal\n",
        "index,name\n0,cat\n1,\"sea lion, seal\"\n",
        "name;id\n;\nsea lion, seal;1\ncat;0\n",
        "0,cat,pet\n1,\"sea lion, seal\",wild\n",
        "0\tcat\t120\n1\tsea lion, seal\t95\n",
        "cat,pet\n\"sea lion, seal\",wild\n",
        "0,n02123045,cat,\n1,n02077923,\"sea lion, seal\",\n",
        "index,mid,display_name\n0,/m/01yrx,cat\n1,/m/02l8p9,\"sea lion, seal\"\n",
        "Animals\n\nID;Class name;Notes\n2;sea lion, seal\n1;cat;a pet\n",
        ",count,label,name\n0,1,1,\"sea lion, seal\"\n1,7,0,cat\n",
        "Animals,,\n0,cat,pet\n1,\"sea lion, seal\",wild\n",
        ",name\n0,cat\n1,\"sea lion, seal\"\n",
        "Nummer,Tier,Notiz\n0,cat,\n1,\"sea lion, seal\",x\n",
        "index,name\n0,cat\n1,sea lion, seal\n",
        "n02123045 cat\nn02077923\tsea lion, seal\n",
        "{0: 'cat',\n 1: 'sea lion, seal'}\n",
        r#"["cat", "sea lion, seal"]"#,
        r#"{"size": 8, "id2label": {"1": "sea lion, seal", "0": "cat"}}"#,
        r#"{"0": ["n02123045", "cat"], "1": ["n02077923", "sea lion, seal"]}"#,
        r#"{"sea lion, seal": 1, "cat": 0}"#,
    ];
    for file in files.iter().map(|text| text.as_bytes()).chain([&utf16[..]]) {
        assert_eq!(names(file, 2).unwrap(), ["cat", "sea lion, seal"], "{}", String::from_utf8_lossy(file));
    }
    for file in ["tench, Tinca\nhen, Gallus", "0,tench, Tinca\n1,hen, Gallus", "0 tench, Tinca\n1 hen, Gallus"] {
        assert_eq!(names(file.as_bytes(), 2).unwrap(), ["tench, Tinca", "hen, Gallus"], "{file}");
    }
    assert_eq!(names(b"0, cat, pet\n1, seal, wild\n", 2).unwrap(), ["cat", "seal"]);
    assert_eq!(names(b"cat\ntag, label\nhen, Gallus\n", 3).unwrap(), ["cat", "tag, label", "hen, Gallus"]);
    assert_eq!(names(b"0,7\n1,3\n", 2).unwrap(), ["7", "3"]);
    assert_eq!(names(b"cat,\nhen,\n", 2).unwrap(), ["cat", "hen"]);
    assert_refused(names(b"n/a,cat\n1,hen\n2,seal\n", 3), "numbers the classes, but holds \"n/a\"");
    assert_refused(names(b"id,name,notes\n0,cat,\n1,sea lion, seal,wild\n", 2), "more columns than the header");
    assert_eq!(names(b"0\n1\n", 2).unwrap(), ["0", "1"]);
    assert_eq!(names(b"10 cents\n20 cents\n", 2).unwrap(), ["10 cents", "20 cents"]);
    assert_eq!(names(b"1 star\n2 stars\n3 stars\n4 stars\n", 4).unwrap()[..2], ["1 star", "2 stars"]);
    assert_eq!(names(b"0 cat\n2 dog\n", 3).unwrap(), ["cat", "", "dog"]);
    assert_eq!(names("fish\n".repeat(1000).as_bytes(), 1001).unwrap()[..2], ["background", "fish"]);
    assert_refused(names(b"cat\ndog\n", 3), "2 labels for 3 classes");
    assert_refused(names(b"0 cat\n0 dog\n", 2), "two labels have the number 0");
    assert_refused(names(b"caf\xe9\n", 1), "UTF-8");
    assert_refused(names(b"[\"cat\",\n\"dog", 2), "not valid JSON");
    assert_refused(names(b"<html>\n</html>", 2), "HTML page");
}
