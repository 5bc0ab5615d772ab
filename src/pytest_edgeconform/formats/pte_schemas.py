"""ExecuTorch's ``program.fbs`` and the Vulkan payload's ``schema.fbs``, for the verifier.

A field is marked as required where the runtime refuses a file without it, or crashes on one.
"""

from pytest_edgeconform.formats.flatbuffer_verifier import Schema

_PLAIN = {"Null": "", "Int": "int_val:8", "Bool": "bool_val:1", "Double": "double_val:8"}

PROGRAM = Schema(
    {
        "Program": """
            version:4 execution_plan:[ExecutionPlan]! constant_buffer:[Buffer]
            backend_delegate_data:[BackendDelegateInlineData] segments:[DataSegment]
            constant_segment:SubsegmentOffsets mutable_data_segments:[SubsegmentOffsets]
            named_data:[NamedData]
        """,
        "ExecutionPlan": """
            name:text! container_meta_type:ContainerMetadata values:[EValue]! inputs:[4]!
            outputs:[4]! chains:[Chain]! operators:[Operator] delegates:[BackendDelegate]!
            non_const_buffer_sizes:[8]! non_const_buffer_device:[NonConstBufferDevice]
        """,
        "ContainerMetadata": "encoded_inp_str:text encoded_out_str:text",
        "NonConstBufferDevice": "buffer_idx:4 device_type:1 device_index:1",
        "EValue": "val:Null|Int|Bool|Double|Tensor|String|IntList|DoubleList|BoolList|TensorList"
        "|OptionalTensorList",
        **_PLAIN,
        "Tensor": """
            scalar_type:1 storage_offset:4 sizes:[4]! dim_order:[1]! requires_grad:1
            data_buffer_idx:4 allocation_info:AllocationDetails layout:1 shape_dynamism:1
            extra_tensor_info:ExtraTensorInfo
        """,
        "AllocationDetails": "memory_id:4 memory_offset_low:4 memory_offset_high:4",
        "ExtraTensorInfo": """
            mutable_data_segments_idx:8 fully_qualified_name:text location:1 device_type:1
            device_index:1
        """,
        "String": "string_val:text!",
        "IntList": "items:[8]!",
        "DoubleList": "items:[8]!",
        "BoolList": "items:[1]!",
        "TensorList": "items:[4]!",
        "OptionalTensorList": "items:[4]!",
        "Operator": "name:text! overload:text",
        "Chain": "inputs:[4] outputs:[4] instructions:[Instruction]! stacktrace:[FrameList]",
        "Instruction": "instr_args:KernelCall|DelegateCall|MoveCall|JumpFalseCall|FreeCall!",
        "KernelCall": "op_index:4 args:[4]!",
        "DelegateCall": "delegate_index:4 args:[4]! scratch:[DelegateScratch]",
        "DelegateScratch": "allocation:AllocationDetails size:8",
        "MoveCall": "move_from:4 move_to:4",
        "JumpFalseCall": "cond_value_index:4 destination_instruction:4",
        "FreeCall": "value_index:4",
        "FrameList": "items:[Frame]",
        "Frame": "filename:text lineno:4 name:text context:text",
        "BackendDelegate": """
            id:text! processed:BackendDelegateDataReference! compile_specs:[CompileSpec]
        """,
        "BackendDelegateDataReference": "location:1 index:4",
        "CompileSpec": "key:text! value:[1]!",
        "Buffer": "storage:[1]",
        "BackendDelegateInlineData": "data:[1]",
        "DataSegment": "offset:8 size:8",
        "SubsegmentOffsets": "segment_index:4 offsets:[8]",
        "NamedData": "key:text! segment_index:4",
    }
)

VULKAN = Schema(
    {
        "VkGraph": """
            version:text chain:[OperatorCall] values:[VkValue] input_ids:[4] output_ids:[4]
            constants:[VkBytes] shaders:[VkBytes] storage_type_override:1 memory_layout_override:1
        """,
        "OperatorCall": "node_id:4 name:text! args:[4]",
        "VkValue": "value:Null|Int|Double|Bool|VkTensor|IntList|DoubleList|BoolList|ValueList"
        "|String|SymInt",
        **_PLAIN,
        "VkTensor": """
            datatype:1 dims:[4] constant_id:4 mem_obj_id:4 storage_type:1 memory_layout:1
            staging_datatype:1
        """,
        "IntList": "items:[8]",
        "DoubleList": "items:[8]",
        "BoolList": "items:[1]",
        "ValueList": "items:[4]",
        "String": "string_val:text",
        "SymInt": "value:4",
        "VkBytes": "offset:8 length:8 named_key:text",
    }
)
