//! The numbers and names that VHLO gives to things.

/// The first number of an attribute.
pub mod attribute {
    pub const LIST: u64 = 1;
    pub const FLAG: u64 = 2;
    pub const DICTIONARY: u64 = 6;
    pub const REAL: u64 = 8;
    pub const INTEGER: u64 = 9;
    pub const STRING: u64 = 14;
    pub const TENSOR: u64 = 15;
    pub const TYPE: u64 = 17;
    pub const BOUNDS: u64 = 18;
}

/// The first number of a type that is not in the table of elements.
pub mod ty {
    pub const COMPLEX: u64 = 1;
    pub const FUNCTION: u64 = 8;
    pub const TENSOR: u64 = 20;
    pub const BOUNDED_TENSOR: u64 = 21;
    pub const TOKEN: u64 = 22;
    pub const TUPLE: u64 = 23;
    pub const QUANTIZED: u64 = 24;
    pub const UNRANKED_TENSOR: u64 = 25;
    pub const QUANTIZED_PER_AXIS: u64 = 30;
}

/// The size of an open axis.
pub const OPEN: i64 = i64::MIN;

pub struct Enumeration {
    /// The attribute that holds it.
    pub attribute: &'static str,
    pub name_in_text: &'static str,
    pub code: u64,
    /// By number.
    pub words: &'static [&'static str],
}

const fn enumeration(
    attribute: &'static str,
    name_in_text: &'static str,
    code: u64,
    words: &'static [&'static str],
) -> Enumeration {
    Enumeration { attribute, name_in_text, code, words }
}

pub const ENUMERATIONS: &[Enumeration] = &[
    enumeration(
        "comparison_direction",
        "comparison_direction",
        3,
        &["EQ", "NE", "GE", "GT", "LE", "LT"],
    ),
    enumeration(
        "compare_type",
        "comparison_type",
        4,
        &["NOTYPE", "FLOAT", "TOTALORDER", "SIGNED", "UNSIGNED"],
    ),
    enumeration("fft_type", "fft_type", 7, &["FFT", "IFFT", "RFFT", "IRFFT"]),
    enumeration("precision_config", "precision", 11, &["DEFAULT", "HIGH", "HIGHEST"]),
    enumeration("rng_distribution", "rng_distribution", 13, &["", "UNIFORM", "NORMAL"]),
    enumeration("transpose_a", "transpose", 16, &["", "NO_TRANSPOSE", "TRANSPOSE", "ADJOINT"]),
];

const CONVOLUTION: &str = "batch_group_count feature_group_count input_batch_dimension \
    input_feature_dimension input_spatial_dimensions kernel_input_feature_dimension \
    kernel_output_feature_dimension kernel_spatial_dimensions lhs_dilation output_batch_dimension \
    output_feature_dimension output_spatial_dimensions precision_config rhs_dilation \
    window_reversal window_strides";
const DOT: &str = "lhs_batching_dimensions lhs_contracting_dimensions precision_config \
    rhs_batching_dimensions rhs_contracting_dimensions";
const DOT_ALGORITHM: &str = "accumulation_type allow_imprecise_accumulation lhs_component_count \
    lhs_precision_type num_primitive_operations rhs_component_count rhs_precision_type";
const GATHER: &str =
    "collapsed_slice_dims index_vector_dim indices_are_sorted offset_dims start_index_map";
const GATHER_BATCHES: &str = "operand_batching_dims start_indices_batching_dims";
const SCATTER: &str = "index_vector_dim indices_are_sorted inserted_window_dims \
    scatter_dims_to_operand_dims unique_indices update_window_dims";
const CUSTOM_CALL: &str = "api_version backend_config call_target_name called_computations \
    has_side_effect operand_layouts output_operand_aliases result_layouts";

/// Ops, and the attributes that they have besides those of an earlier row.
const PROPERTIES: &[(&str, &str)] = &[
    ("all_reduce_v1 all_reduce_v2", "channel_id replica_groups use_global_device_ids"),
    ("batch_norm_inference_v1 batch_norm_training_v1", "epsilon feature_index"),
    ("broadcast_in_dim_v1 dynamic_broadcast_in_dim_v1", "broadcast_dimensions"),
    ("dynamic_broadcast_in_dim_v1", "known_expanding_dimensions known_nonexpanding_dimensions"),
    ("broadcast_v1", "broadcast_sizes"),
    ("call_v1", "callee"),
    ("cholesky_v1", "lower"),
    ("compare_v1", "compare_type comparison_direction"),
    ("composite_v1 composite_v2", "composite_attributes decomposition name version"),
    ("concatenate_v1 get_dimension_size_v1 set_dimension_size_v1 sort_v1", "dimension"),
    ("sort_v1", "is_stable"),
    ("constant_v1", "value"),
    ("convolution_v1 dynamic_conv_v1 dynamic_conv_v2", CONVOLUTION),
    ("convolution_v1 dynamic_conv_v1", "padding"),
    ("custom_call_v1 custom_call_v2", CUSTOM_CALL),
    ("custom_call_v2", "result_tilings"),
    ("dot_general_v1 dot_general_v2", DOT),
    ("dot_general_v2", DOT_ALGORITHM),
    ("dot_v1", "precision_config"),
    ("dynamic_gather_v1 dynamic_gather_v2 gather_v1 gather_v2", GATHER),
    ("dynamic_gather_v2 gather_v2", GATHER_BATCHES),
    ("gather_v1 gather_v2 dynamic_slice_v1", "slice_sizes"),
    ("dynamic_iota_v1 iota_v1", "iota_dimension"),
    ("einsum_v1 unary_einsum_v1", "einsum_config"),
    ("fft_v1", "fft_length fft_type"),
    ("func_v1", "arg_attrs function_type res_attrs sym_name sym_visibility"),
    ("get_tuple_element_v1", "index"),
    ("map_v1 reduce_v1 reverse_v1", "dimensions"),
    ("pad_v1", "edge_padding_high edge_padding_low interior_padding"),
    ("reduce_precision_v1", "exponent_bits mantissa_bits"),
    ("reduce_window_v1 select_and_scatter_v1", "padding window_dimensions window_strides"),
    ("reduce_window_v1", "base_dilations window_dilations"),
    ("rng_v1", "rng_distribution"),
    ("scatter_v1 scatter_v2", SCATTER),
    ("scatter_v2", "input_batching_dims scatter_indices_batching_dims"),
    ("slice_v1", "limit_indices start_indices strides"),
    ("torch_index_select_v1", "batch_dims dim"),
    ("transpose_v1", "permutation"),
    ("triangular_solve_v1", "left_side lower transpose_a unit_diagonal"),
    (
        "cbrt_v2 cosine_v2 exponential_v2 exponential_minus_one_v2 log_v2 log_plus_one_v2 \
        logistic_v2 rsqrt_v2 sine_v2 sqrt_v2 tan_v2 tanh_v2",
        "result_accuracy",
    ),
];

/// A file holds an op's own attributes without their names, in the order of these.
pub fn properties(versioned: &str) -> Vec<&'static str> {
    let rows = PROPERTIES.iter().filter(|(ops, _)| ops.split(' ').any(|op| op == versioned));
    let mut names = Vec::from_iter(rows.flat_map(|(_, names)| names.split(' ')));
    names.sort_unstable();
    names
}
