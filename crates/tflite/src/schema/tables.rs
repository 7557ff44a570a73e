//! The fields of every table, in slot order. The reader and the writer both go by this.
#![allow(non_upper_case_globals, reason = "tables have the names that the format gives them")]

use super::{Field, Kind, Layout};

macro_rules! tables {
    ($($name:ident $(= $tag:literal)? { $($field:ident: $kind:ident $(= $default:literal)?),* $(,)? })*) => {
        $(pub const $name: &Layout = &Layout {
            name: stringify!($name),
            tag: 0 $(+ $tag)?,
            fields: &[$(Field { name: stringify!($field), kind: Kind::$kind, default: 0 $(+ $default)? }),*],
        };)*

        pub const ALL: &[&Layout] = &[$($name),*];
    };
}
pub(crate) use tables;

tables! {
    Model {
        version: Int, operator_codes: Tables, subgraphs: Tables, description: Text, buffers: Tables,
        metadata_buffer: Ints, metadata: Tables, signature_defs: Tables,
        external_buffer_groups: Tables, external_buffers: Tables,
    }
    SubGraph {
        tensors: Tables, inputs: Ints, outputs: Ints, operators: Tables, name: Text,
        debug_metadata_index: Int = -1,
    }
    Tensor {
        shape: Ints, type: Byte, buffer: Int, name: Text, quantization: Table, is_variable: Byte,
        sparsity: Table, shape_signature: Ints, has_rank: Byte, variant_tensors: Tables,
        external_buffer: Int,
    }
    Operator {
        opcode_index: Int, inputs: Ints, outputs: Ints, builtin_options_type: Byte,
        builtin_options: Table, custom_options: Bytes, custom_options_format: Byte,
        mutating_variable_inputs: Bytes, intermediates: Ints, large_custom_options_offset: Long,
        large_custom_options_size: Long, builtin_options2_type: Byte, builtin_options2: Table,
        debug_metadata_index: Int = -1,
    }
    OperatorCode {
        deprecated_builtin_code: Byte, custom_code: Text, version: Int = 1, builtin_code: Int,
    }
    Buffer { data: Bytes, offset: Long, size: Long }
    Metadata { name: Text, buffer: Int }
    SignatureDef {
        inputs: Tables, outputs: Tables, signature_key: Text, unused: Unused, subgraph_index: Int,
    }
    TensorMap { name: Text, tensor_index: Int }
    QuantizationParameters {
        min: Floats, max: Floats, scale: Floats, zero_point: Longs, details_type: Byte,
        details: Table, quantized_dimension: Int,
    }
    BlockwiseQuantization { scales: Int, zero_points: Int, block_size: Int, block_shape: Ints }
    SparsityParameters { traversal_order: Ints, block_map: Ints, dim_metadata: Tables }
    DimensionMetadata {
        format: Byte, dense_size: Int, array_segments_type: Byte, array_segments: Table,
        array_indices_type: Byte, array_indices: Table,
    }
    Int32Vector { values: Ints }
    Uint16Vector { values: Shorts }
    Uint8Vector { values: Bytes }

    Conv2DOptions = 1 {
        padding: Byte, stride_w: Int, stride_h: Int, fused_activation_function: Byte,
        dilation_w_factor: Int = 1, dilation_h_factor: Int = 1, quantized_bias_type: Byte,
    }
    DepthwiseConv2DOptions = 2 {
        padding: Byte, stride_w: Int, stride_h: Int, depth_multiplier: Int,
        fused_activation_function: Byte, dilation_w_factor: Int = 1, dilation_h_factor: Int = 1,
    }
    ConcatEmbeddingsOptions = 3 {
        num_channels: Int, num_columns_per_channel: Ints, embedding_dim_per_channel: Ints,
    }
    LSHProjectionOptions = 4 { type: Byte }
    Pool2DOptions = 5 {
        padding: Byte, stride_w: Int, stride_h: Int, filter_width: Int, filter_height: Int,
        fused_activation_function: Byte,
    }
    SVDFOptions = 6 { rank: Int, fused_activation_function: Byte, asymmetric_quantize_inputs: Byte }
    RNNOptions = 7 { fused_activation_function: Byte, asymmetric_quantize_inputs: Byte }
    FullyConnectedOptions = 8 {
        fused_activation_function: Byte, weights_format: Byte, keep_num_dims: Byte,
        asymmetric_quantize_inputs: Byte, quantized_bias_type: Byte, quant_spec: Bytes,
    }
    SoftmaxOptions = 9 { beta: Float }
    ConcatenationOptions = 10 { axis: Int, fused_activation_function: Byte }
    AddOptions = 11 { fused_activation_function: Byte, pot_scale_int16: Byte = 1 }
    L2NormOptions = 12 { fused_activation_function: Byte }
    LocalResponseNormalizationOptions = 13 { radius: Int, bias: Float, alpha: Float, beta: Float }
    LSTMOptions = 14 {
        fused_activation_function: Byte, cell_clip: Float, proj_clip: Float, kernel_type: Byte,
        asymmetric_quantize_inputs: Byte,
    }
    ResizeBilinearOptions = 15 {
        unused: Unused, unused: Unused, align_corners: Byte, half_pixel_centers: Byte,
    }
    CallOptions = 16 { subgraph: Int }
    ReshapeOptions = 17 { new_shape: Ints }
    SkipGramOptions = 18 { ngram_size: Int, max_skip_size: Int, include_all_ngrams: Byte }
    SpaceToDepthOptions = 19 { block_size: Int }
    EmbeddingLookupSparseOptions = 20 { combiner: Byte }
    MulOptions = 21 { fused_activation_function: Byte }
    GatherOptions = 23 { axis: Int, batch_dims: Int }
    ReducerOptions = 27 { keep_dims: Byte }
    SubOptions = 28 { fused_activation_function: Byte, pot_scale_int16: Byte = 1 }
    DivOptions = 29 { fused_activation_function: Byte }
    SqueezeOptions = 30 { squeeze_dims: Ints }
    SequenceRNNOptions = 31 {
        time_major: Byte, fused_activation_function: Byte, asymmetric_quantize_inputs: Byte,
    }
    StridedSliceOptions = 32 {
        begin_mask: Int, end_mask: Int, ellipsis_mask: Int, new_axis_mask: Int,
        shrink_axis_mask: Int, offset: Byte,
    }
    SplitOptions = 35 { num_splits: Int }
    CastOptions = 37 { in_data_type: Byte, out_data_type: Byte }
    ArgMaxOptions = 40 { output_type: Byte }
    TransposeConvOptions = 49 {
        padding: Byte, stride_w: Int, stride_h: Int, fused_activation_function: Byte,
        quantized_bias_type: Byte,
    }
    SparseToDenseOptions = 50 { validate_indices: Byte }
    ShapeOptions = 55 { out_type: Byte }
    ArgMinOptions = 57 { output_type: Byte }
    FakeQuantOptions = 58 { min: Float, max: Float, num_bits: Int, narrow_range: Byte }
    PackOptions = 59 { values_count: Int, axis: Int }
    OneHotOptions = 61 { axis: Int }
    UnpackOptions = 64 { num: Int, axis: Int }
    BidirectionalSequenceLSTMOptions = 69 {
        fused_activation_function: Byte, cell_clip: Float, proj_clip: Float, merge_outputs: Byte,
        time_major: Byte = 1, asymmetric_quantize_inputs: Byte,
    }
    BidirectionalSequenceRNNOptions = 70 {
        time_major: Byte, fused_activation_function: Byte, merge_outputs: Byte,
        asymmetric_quantize_inputs: Byte,
    }
    UnidirectionalSequenceLSTMOptions = 71 {
        fused_activation_function: Byte, cell_clip: Float, proj_clip: Float, time_major: Byte,
        asymmetric_quantize_inputs: Byte, diagonal_recurrent_tensors: Byte,
    }
    ResizeNearestNeighborOptions = 74 { align_corners: Byte, half_pixel_centers: Byte }
    LeakyReluOptions = 75 { alpha: Float }
    MirrorPadOptions = 77 { mode: Byte }
    SplitVOptions = 79 { num_splits: Int }
    UniqueOptions = 80 { idx_out_type: Byte = 2 }
    ReverseSequenceOptions = 87 { seq_dim: Int, batch_dim: Int }
    IfOptions = 92 { then_subgraph_index: Int, else_subgraph_index: Int }
    WhileOptions = 93 { cond_subgraph_index: Int, body_subgraph_index: Int }
    DepthToSpaceOptions = 94 { block_size: Int }
    BatchMatMulOptions = 101 { adj_x: Byte, adj_y: Byte, asymmetric_quantize_inputs: Byte }
    CumsumOptions = 102 { exclusive: Byte, reverse: Byte }
    CallOnceOptions = 103 { init_subgraph_index: Int }
    Conv3DOptions = 106 {
        padding: Byte, stride_d: Int, stride_w: Int, stride_h: Int, fused_activation_function: Byte,
        dilation_d_factor: Int = 1, dilation_w_factor: Int = 1, dilation_h_factor: Int = 1,
    }
    HashtableOptions = 107 { table_id: Int, key_dtype: Byte, value_dtype: Byte }
    VarHandleOptions = 111 { container: Text, shared_name: Text }
    RandomOptions = 114 { seed: Long, seed2: Long }
    BucketizeOptions = 115 { boundaries: Floats }
    GeluOptions = 116 { approximate: Byte }
    StablehloConcatenateOptions = 257 { dimension: Long }
    StablehloBroadcastInDimOptions = 258 { broadcast_dimensions: Longs }
    StablehloSliceOptions = 259 { start_indices: Longs, limit_indices: Longs, strides: Longs }
    StablehloConvolutionOptions = 260 {
        window_strides: Longs, padding: Longs, lhs_dilation: Longs, rhs_dilation: Longs,
        window_reversal: Bytes, input_batch_dimension: Long, input_feature_dimension: Long,
        input_spatial_dimensions: Longs, kernel_input_feature_dimension: Long,
        kernel_output_feature_dimension: Long, kernel_spatial_dimensions: Longs,
        output_batch_dimension: Long, output_feature_dimension: Long,
        output_spatial_dimensions: Longs, feature_group_count: Long, batch_group_count: Long,
        precision_config: Ints,
    }
    StablehloCustomCallOptions = 261 {
        call_target_name: Text, has_side_effect: Byte, backend_config: Text, api_version: Int,
        called_computations: Ints, custom_attributes: Bytes,
    }
    StablehloReduceOptions = 262 { dimensions: Longs, body_subgraph_index: Int }
    StablehloScatterOptions = 263 {
        indices_are_sorted: Byte, update_window_dims: Longs, inserted_window_dims: Longs,
        scatter_dims_to_operand_dims: Longs, index_vector_dim: Long, unique_indices: Byte,
        update_computation_subgraph_index: Int,
    }
    StablehloCompareOptions = 264 { comparison_direction: Int, compare_type: Int }
    StablehloDynamicSliceOptions = 265 { slice_sizes: Longs }
    StablehloPadOptions = 266 {
        edge_padding_low: Longs, edge_padding_high: Longs, interior_padding: Longs,
    }
    StablehloIotaOptions = 267 { iota_dimension: Long }
    StablehloDotGeneralOptions = 268 {
        lhs_batching_dimensions: Longs, rhs_batching_dimensions: Longs,
        lhs_contracting_dimensions: Longs, rhs_contracting_dimensions: Longs,
        precision_config: Ints,
    }
    StablehloReduceWindowOptions = 269 {
        window_dimensions: Longs, window_strides: Longs, base_dilations: Longs,
        window_dilations: Longs, padding: Longs, body_subgraph_index: Int,
    }
    StablehloSortOptions = 270 { dimension: Long, is_stable: Byte, comparator_subgraph_index: Int }
    StablehloWhileOptions = 271 { cond_subgraph_index: Int, body_subgraph_index: Int }
    StablehloGatherOptions = 272 {
        offset_dims: Longs, collapsed_slice_dims: Longs, start_index_map: Longs,
        index_vector_dim: Long, slice_sizes: Longs, indices_are_sorted: Byte,
    }
    StablehloTransposeOptions = 273 { permutation: Longs }
    StablehloRngBitGeneratorOptions = 275 { algorithm: Byte }
    ReduceWindowOptions = 276 { reduce_function: Int }
    StableHLOCompositeOptions = 277 {
        name: Text, decomposition_subgraph_index: Int, composite_attributes: Bytes,
        composite_attributes_format: Byte, version: Int,
    }
    StablehloCaseOptions = 279 { branch_subgraph_indices: Ints }
}
