package fakewarp

import (
	"encoding/base64"
	"slices"
	"strconv"
	"strings"
	"sync"

	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/descriptorpb"
	"google.golang.org/protobuf/types/dynamicpb"
)

// warpSchema is the part of Warp's schema that tests use, for the protobuf
// library to decode by: the sidecar's own reader shares no code with it. A field is
// name=number, then :Type unless it is a string; | marks a oneof's member and * a list.
// Each "later" stands for a field of a later version, which the sidecar does not know.
const warpSchema = `
Request task_context=1:Tasks input=2:Input settings=3:Settings metadata=4:Metadata existing_suggestions=5:Empty mcp_context=6:Empty later=99
Tasks *tasks=1:Task
Input context=1:Context |user_inputs=6:UserInputs |auto_code_diff_query=5:Empty |resume_conversation=7:Empty |generate_passive_suggestions=9:Empty
UserInputs *inputs=1:UserInput
UserInput |user_query=1:Query |tool_call_result=2:Result
Context directory=1:Directory current_time=4:Time *executed_shell_commands=5:Empty *selected_text=6:Empty *images=7:Empty *files=9:Empty *project_rules=10:Empty later=99
Directory pwd=1 home=2
Time seconds=1:int nanos=2:int
Settings model_config=1:ModelConfig api_keys=18:Keys
ModelConfig base=1
Keys key=1
Metadata conversation_id=1 *logging=2:Entry ambient_agent_task_id=3 forked_from_conversation_id=4 parent_agent_id=5 agent_name=6
Entry key=1 value=2:Value
Value |string_value=3 |bool_value=4:bool
Event |init=1:Init |client_actions=2:Actions |finished=3:Finished later=99
Init conversation_id=1 request_id=2 run_id=3
Actions *actions=1:Action
Finished |other=1:Empty |done=2:Empty |max_token_limit=3:Empty |quota_limit=4:Empty |context_window_exceeded=5:Empty |llm_unavailable=6:Empty |internal_error=7:Error |invalid_api_key=12:Empty should_refresh_model_config=9:bool later=99
Error message=1
Action |create_task=1:Create |add_messages_to_task=3:Add |update_task_message=4:Patch |append_to_message_content=5:Patch |show_suggestions=6:Empty |update_task_summary=7:Summarize |update_task_description=8:Describe |begin_transaction=9:Empty |commit_transaction=10:Empty |rollback_transaction=11:Empty |start_new_conversation=12:Split |update_task_server_data=13:ServerData |move_messages_to_new_task=14:Move |later=99:Empty
Create task=1:Task
Add task_id=1 *messages=2:Message
Patch message=1:Message mask=2:Mask task_id=3
Mask *paths=1
Summarize task_id=1 summary=2
Describe task_id=1 description=2
Split start_from_message_id=1
ServerData task_id=1 server_data=2
Move source_task_id=1 new_task=2:Task first_message_id=3 last_message_id=4 expected_message_count=5:int *replacement_messages=6:Message
Task id=1 description=2 dependencies=3:Dependencies *messages=5:Message summary=6 server_data=8 later=99
Dependencies parent_task_id=1
Message id=1 server_message_data=7 *citations=8:Citation task_id=11 timestamp=14:Time later=99 |user_query=2:Query |agent_output=3:Output |tool_call=4:Call |tool_call_result=5:Result |server_event=6:Payload |system_query=9:SystemQuery |update_todos=10:Empty |agent_reasoning=15:Reasoning |summarization=16:Summarization |web_search=19:Empty |model_used=25:Empty
Citation later=99
Query query=1 context=2:Context
Output text=1 later=99
Payload payload=1
SystemQuery |resume_conversation=3:Empty
Reasoning reasoning=1 finished_duration=2:Time
Summarization finished_duration=2:Time |conversation_summary=1:Summary |tool_call_result_summary=3:Empty
Summary summary=1 token_count=2:int
Result tool_call_id=1 |server=4:Empty |cancel=14:Empty |subagent=23:Empty
Call tool_call_id=1 |run_shell_command=2:Command |server=4:Payload |apply_file_diffs=6:Diffs |subagent=19:Subagent |later=99:Empty
Command command=1
Diffs summary=1 *diffs=2:Diff
Diff file_path=1 search=2 replace=3
Subagent task_id=1 payload=2
Empty`

var warpTypes = sync.OnceValue(func() protoreflect.MessageDescriptors {
	file := &descriptorpb.FileDescriptorProto{Name: new("warp.proto"), Syntax: new("proto3")}
	for line := range strings.Lines(strings.TrimSpace(warpSchema)) {
		words := strings.Fields(line)
		message := &descriptorpb.DescriptorProto{Name: &words[0]}
		for _, word := range words[1:] {
			field := warpField(word)
			if message.Field = append(message.Field, field); field.OneofIndex != nil {
				message.OneofDecl = []*descriptorpb.OneofDescriptorProto{{Name: new("kind")}}
			}
		}
		file.MessageType = append(file.MessageType, message)
	}
	return must(protodesc.NewFile(file, nil)).Messages()
})

func warpField(word string) *descriptorpb.FieldDescriptorProto {
	name, rest, _ := strings.Cut(strings.TrimLeft(word, "|*"), "=")
	number, kind, _ := strings.Cut(rest, ":")
	field := &descriptorpb.FieldDescriptorProto{Name: &name, Number: new(int32(must(strconv.Atoi(number))))}
	switch kind {
	case "":
		field.Type = descriptorpb.FieldDescriptorProto_TYPE_STRING.Enum()
	case "int":
		field.Type = descriptorpb.FieldDescriptorProto_TYPE_INT64.Enum()
	case "bool":
		field.Type = descriptorpb.FieldDescriptorProto_TYPE_BOOL.Enum()
	default:
		field.Type, field.TypeName = descriptorpb.FieldDescriptorProto_TYPE_MESSAGE.Enum(), new("."+kind)
	}
	switch word[0] {
	case '|':
		field.OneofIndex = new(int32(0))
	case '*':
		field.Label = descriptorpb.FieldDescriptorProto_LABEL_REPEATED.Enum()
	}
	return field
}

// must is for mistakes in a test's own text.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// pb is a message whose fields are reached by name.
type pb struct{ protoreflect.Message }

func newPB(kind protoreflect.Name) pb { return pb{dynamicpb.NewMessage(warpTypes().ByName(kind))} }

func parsePB(kind protoreflect.Name, text string) pb {
	m := newPB(kind)
	return must(m, prototext.Unmarshal([]byte(text), m.Interface()))
}

func decodePB(kind protoreflect.Name, wire []byte) (pb, error) {
	m := newPB(kind)
	return m, proto.Unmarshal(wire, m.Interface())
}

func (m pb) field(name string) protoreflect.FieldDescriptor {
	return m.Descriptor().Fields().ByName(protoreflect.Name(name))
}

func (m pb) has(name string) bool      { return m.Has(m.field(name)) }
func (m pb) sub(name string) pb        { return pb{m.Get(m.field(name)).Message()} }
func (m pb) str(name string) string    { return m.Get(m.field(name)).String() }
func (m pb) setStr(name, value string) { m.Set(m.field(name), protoreflect.ValueOfString(value)) }
func (m pb) clone() pb                 { return pb{proto.Clone(m.Interface()).ProtoReflect()} }
func (m pb) wire() []byte {
	return must(proto.MarshalOptions{Deterministic: true}.Marshal(m.Interface()))
}
func (m pb) text() string           { return prototext.Format(m.Interface()) }
func (m pb) mutable(name string) pb { return pb{m.Mutable(m.field(name)).Message()} }

// kind returns the name of the oneof's member, or "".
func (m pb) kind() string {
	if field := m.WhichOneof(m.Descriptor().Oneofs().Get(0)); field != nil {
		return string(field.Name())
	}
	return ""
}

func (m pb) list(name string) []pb {
	var items []pb
	list := m.Get(m.field(name)).List()
	for i := range list.Len() {
		items = append(items, pb{list.Get(i).Message()})
	}
	return items
}

func (m pb) setList(name string, items []pb) {
	m.Clear(m.field(name))
	for _, item := range items {
		m.Mutable(m.field(name)).List().Append(protoreflect.ValueOfMessage(item.Message))
	}
}

// WarpEvent returns the server-sent event for a ResponseEvent in protobuf's text format.
func WarpEvent(text string) string {
	return `data: "` + base64.URLEncoding.EncodeToString(parsePB("Event", text).wire()) + "\"\n\n"
}

// WarpRequest returns the body for a Request in protobuf's text format.
func WarpRequest(text string) string { return string(parsePB("Request", text).wire()) }

// DescribeWarpRequest returns a request's tasks and all the rest of it as text, for comparing.
// Tasks and logging entries, whose order means nothing, are sorted.
func DescribeWarpRequest(body string) (tasks, rest string) {
	request, err := decodePB("Request", []byte(body))
	if err != nil {
		return err.Error(), err.Error()
	}
	var all []string
	for _, task := range request.sub("task_context").list("tasks") {
		all = append(all, task.text())
	}
	slices.Sort(all)
	request.Clear(request.field("task_context"))
	logging := request.sub("metadata").list("logging")
	slices.SortFunc(logging, func(a, b pb) int { return strings.Compare(a.str("key"), b.str("key")) })
	request.mutable("metadata").setList("logging", logging)
	return strings.Join(all, "\n"), request.text()
}
