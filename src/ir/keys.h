// The attributes of ops and modules, by the type of their values. opcode.h, distribution.h and sharding.h say
// which ops have them, and what they mean.
#pragma once

#include "base/attributes.h"

namespace ferrule::attr {

inline constexpr Key<int64_t> batch_group_count{"batch_group_count"};
inline constexpr Key<int64_t> channel{"channel"};
inline constexpr Key<int64_t> concat_dimension{"concat_dimension"};
inline constexpr Key<int64_t> dimension{"dimension"};
inline constexpr Key<int64_t> exponent_bits{"exponent_bits"};
inline constexpr Key<int64_t> feature_group_count{"feature_group_count"};
inline constexpr Key<int64_t> group{"group"};
inline constexpr Key<int64_t> index_vector_dim{"index_vector_dim"};
inline constexpr Key<int64_t> mantissa_bits{"mantissa_bits"};
inline constexpr Key<int64_t> partition{"partition"};
inline constexpr Key<int64_t> partitions{"partitions"};
inline constexpr Key<int64_t> replicas{"replicas"};
inline constexpr Key<int64_t> split_dimension{"split_dimension"};
inline constexpr Key<int64_t> trips{"trips"};

inline constexpr Key<bool> contracts{"contracts"};
inline constexpr Key<bool> has_side_effect{"has_side_effect"};
inline constexpr Key<bool> in_order{"in_order"};
inline constexpr Key<bool> left_side{"left_side"};
inline constexpr Key<bool> lower{"lower"};
inline constexpr Key<bool> negates_addend{"negates_addend"};
inline constexpr Key<bool> negates_product{"negates_product"};
inline constexpr Key<bool> reverse{"reverse"};
inline constexpr Key<bool> total_order{"total_order"};
inline constexpr Key<bool> unique_indices{"unique_indices"};
inline constexpr Key<bool> unit_diagonal{"unit_diagonal"};

inline constexpr Key<std::string> algorithm{"algorithm"};
inline constexpr Key<std::string> callee{"callee"};
inline constexpr Key<std::string> composite{"composite"};
inline constexpr Key<std::string> direction{"direction"};
inline constexpr Key<std::string> distribution{"distribution"};
inline constexpr Key<std::string> kind{"kind"};
inline constexpr Key<std::string> opaque{"opaque"};
inline constexpr Key<std::string> reduction{"reduction"};
inline constexpr Key<std::string> target{"target"};
inline constexpr Key<std::string> transpose_a{"transpose_a"};

inline constexpr Key<Dims> aliases{"aliases"};
inline constexpr Key<Dims> axes{"axes"};
inline constexpr Key<Dims> base_dilations{"base_dilations"};
inline constexpr Key<Dims> collapsed_slice_dims{"collapsed_slice_dims"};
inline constexpr Key<Dims> dilations{"dilations"};
inline constexpr Key<Dims> dimensions{"dimensions"};
inline constexpr Key<Dims> filled{"filled"};
inline constexpr Key<Dims> groups{"groups"};
inline constexpr Key<Dims> high{"high"};
inline constexpr Key<Dims> input_batching_dims{"input_batching_dims"};
inline constexpr Key<Dims> input_layout{"input_layout"};
inline constexpr Key<Dims> inserted_window_dims{"inserted_window_dims"};
inline constexpr Key<Dims> interior{"interior"};
inline constexpr Key<Dims> kernel_layout{"kernel_layout"};
inline constexpr Key<Dims> lengths{"lengths"};
inline constexpr Key<Dims> lhs_batch{"lhs_batch"};
inline constexpr Key<Dims> lhs_contracting{"lhs_contracting"};
inline constexpr Key<Dims> lhs_dilation{"lhs_dilation"};
inline constexpr Key<Dims> low{"low"};
inline constexpr Key<Dims> needed{"needed"};
inline constexpr Key<Dims> offset_dims{"offset_dims"};
inline constexpr Key<Dims> open{"open"};
inline constexpr Key<Dims> operand_batching_dims{"operand_batching_dims"};
inline constexpr Key<Dims> output_layout{"output_layout"};
inline constexpr Key<Dims> permutation{"permutation"};
inline constexpr Key<Dims> replicated{"replicated"};
inline constexpr Key<Dims> rhs_batch{"rhs_batch"};
inline constexpr Key<Dims> rhs_contracting{"rhs_contracting"};
inline constexpr Key<Dims> rhs_dilation{"rhs_dilation"};
inline constexpr Key<Dims> scatter_dims_to_operand_dims{"scatter_dims_to_operand_dims"};
inline constexpr Key<Dims> scatter_indices_batching_dims{"scatter_indices_batching_dims"};
inline constexpr Key<Dims> slice_sizes{"slice_sizes"};
inline constexpr Key<Dims> sources{"sources"};
inline constexpr Key<Dims> split{"split"};
inline constexpr Key<Dims> start_index_map{"start_index_map"};
inline constexpr Key<Dims> start_indices_batching_dims{"start_indices_batching_dims"};
inline constexpr Key<Dims> starts{"starts"};
inline constexpr Key<Dims> strides{"strides"};
inline constexpr Key<Dims> terms{"terms"};
inline constexpr Key<Dims> unreduced{"unreduced"};
inline constexpr Key<Dims> update_window_dims{"update_window_dims"};
inline constexpr Key<Dims> window_dilations{"window_dilations"};
inline constexpr Key<Dims> window_dimensions{"window_dimensions"};
inline constexpr Key<Dims> window_strides{"window_strides"};

inline constexpr Key<Tensor> value{"value"};

inline constexpr Key<Attributes> arguments{"arguments"};
inline constexpr Key<Attributes> config{"config"};
inline constexpr Key<Attributes> inputs{"inputs"};
inline constexpr Key<Attributes> mesh_axes{"mesh_axes"};
inline constexpr Key<Attributes> operand_layouts{"operand_layouts"};
inline constexpr Key<Attributes> outputs{"outputs"};
inline constexpr Key<Attributes> parameters{"parameters"};
inline constexpr Key<Attributes> result_layouts{"result_layouts"};
inline constexpr Key<Attributes> results{"results"};
inline constexpr Key<Attributes> sharding{"sharding"};

}  // namespace ferrule::attr
