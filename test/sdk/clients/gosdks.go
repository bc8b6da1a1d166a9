package clients

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"time"

	"github.com/anthropics/anthropic-sdk-go/v2"
	anthropicoption "github.com/anthropics/anthropic-sdk-go/v2/option"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/smithy-go"
	"github.com/openai/openai-go/v3"
	openaioption "github.com/openai/openai-go/v3/option"
	"github.com/openai/openai-go/v3/responses"
	"google.golang.org/genai"
)

// SDK makes a call as its documentation does.
type SDK func(context.Context, *http.Client, Call) Result

// Go has the Go SDK for each API. The programs speak the same ones.
var Go = map[string]SDK{
	"anthropic": askAnthropic, "chat": askChat, "responses": askResponses, "gemini": askGemini,
	"converse": askConverse, "invoke": askInvoke,
}

func (s Settings) timeout() time.Duration { return time.Duration(s.Timeout) * time.Second }

func failed(err error) Result {
	r := Result{Error: "error", Message: err.Error()}
	if e, ok := errors.AsType[*anthropic.Error](err); ok && e.StatusCode != http.StatusOK {
		r.Error, r.Status, r.RequestID = "anthropic.Error "+string(e.Type()), e.StatusCode, e.RequestID
	}
	if e, ok := errors.AsType[*openai.Error](err); ok {
		r.Error, r.Status, r.RequestID = "openai.Error "+e.Type, e.StatusCode, e.Response.Header.Get("X-Request-Id")
		r.Message += e.Message
	}
	if e, ok := errors.AsType[genai.APIError](err); ok {
		r.Error, r.Status = "genai.APIError "+e.Status, e.Code
	}
	if e, ok := errors.AsType[smithy.APIError](err); ok {
		r.Error = e.ErrorCode()
	}
	if e, ok := errors.AsType[*awshttp.ResponseError](err); ok && e.HTTPStatusCode() > http.StatusOK {
		r.Status, r.RequestID = e.HTTPStatusCode(), e.RequestID
	}
	return r
}

func askAnthropic(ctx context.Context, client *http.Client, c Call) Result {
	messages := anthropic.NewMessageService(anthropicoption.WithBaseURL(c.URL), anthropicoption.WithAPIKey("dummy"),
		anthropicoption.WithHTTPClient(client), anthropicoption.WithMaxRetries(c.Retries), anthropicoption.WithRequestTimeout(c.timeout()))
	params := anthropic.MessageNewParams{Model: "a-model", MaxTokens: 4096, Messages: []anthropic.MessageParam{anthropic.NewUserMessage(anthropic.NewTextBlock(c.Prompt))}}
	message := new(anthropic.Message)
	var err error
	if c.Unary {
		message, err = messages.New(ctx, params)
	} else {
		stream := messages.NewStreaming(ctx, params)
		defer stream.Close()
		for err == nil && stream.Next() {
			err = message.Accumulate(stream.Current())
		}
		err = errors.Join(err, stream.Err())
	}
	return fromMessage(message, err)
}

func fromMessage(message *anthropic.Message, err error) (r Result) {
	if err != nil {
		return failed(err)
	}
	for _, block := range message.Content {
		r.Reasoning += block.Thinking
		r.Text += block.Text
		if block.Type == "tool_use" {
			r.Calls = append(r.Calls, string(block.Input))
		}
	}
	r.Finish = string(message.StopReason)
	return r
}

func openAIOptions(client *http.Client, c Call) []openaioption.RequestOption {
	return []openaioption.RequestOption{
		openaioption.WithBaseURL(c.URL + "/v1"), openaioption.WithAPIKey("dummy"), openaioption.WithHTTPClient(client),
		openaioption.WithMaxRetries(c.Retries), openaioption.WithRequestTimeout(c.timeout()),
	}
}

func askChat(ctx context.Context, client *http.Client, c Call) (r Result) {
	completions := openai.NewChatCompletionService(openAIOptions(client, c)...)
	params := openai.ChatCompletionNewParams{Model: "a-model", Messages: []openai.ChatCompletionMessageParamUnion{openai.UserMessage(c.Prompt)}}
	var all openai.ChatCompletionAccumulator
	completion := &all.ChatCompletion
	var err error
	if c.Unary {
		completion, err = completions.New(ctx, params)
	} else {
		stream := completions.NewStreaming(ctx, params)
		defer stream.Close()
		for stream.Next() {
			if !all.AddChunk(stream.Current()) {
				return failed(errors.New("the accumulator refused a chunk"))
			}
		}
		err = stream.Err()
	}
	if err != nil {
		return failed(err)
	}
	for _, choice := range completion.Choices {
		r.Text, r.Finish = choice.Message.Content, choice.FinishReason
		for _, call := range choice.Message.ToolCalls {
			r.Calls = append(r.Calls, call.Function.Arguments)
		}
	}
	return r
}

func askResponses(ctx context.Context, client *http.Client, c Call) (r Result) {
	service := responses.NewResponseService(openAIOptions(client, c)...)
	params := responses.ResponseNewParams{Model: "a-model", Input: responses.ResponseNewParamsInputUnion{OfString: openai.String(c.Prompt)}}
	response := new(responses.Response)
	var err error
	if c.Unary {
		response, err = service.New(ctx, params)
	} else {
		stream := service.NewStreaming(ctx, params)
		defer stream.Close()
		for stream.Next() {
			if event := stream.Current(); event.Response.Status != "" && event.Response.Status != "in_progress" {
				response = &event.Response
			}
		}
		err = stream.Err()
	}
	if err != nil {
		return failed(err)
	}
	if response.Status == "failed" {
		return Result{Error: "response.failed", Message: response.Error.Message}
	}
	for _, item := range response.Output {
		for _, part := range item.Summary {
			r.Reasoning += part.Text
		}
		if item.Type == "function_call" {
			r.Calls = append(r.Calls, item.AsFunctionCall().Arguments)
		}
	}
	r.Text, r.Finish = response.OutputText(), string(response.Status)
	return r
}

func askGemini(ctx context.Context, client *http.Client, c Call) (r Result) {
	google, err := genai.NewClient(ctx, &genai.ClientConfig{APIKey: "dummy", Backend: genai.BackendGeminiAPI, HTTPClient: client, HTTPOptions: genai.HTTPOptions{
		BaseURL: c.URL, Timeout: new(c.timeout()), RetryOptions: &genai.HTTPRetryOptions{Attempts: new(int32(1 + c.Retries))},
	}})
	if err != nil {
		return failed(err)
	}
	chunks := func(yield func(*genai.GenerateContentResponse, error) bool) {
		yield(google.Models.GenerateContent(ctx, "a-model", genai.Text(c.Prompt), nil))
	}
	if !c.Unary {
		chunks = google.Models.GenerateContentStream(ctx, "a-model", genai.Text(c.Prompt), nil)
	}
	for chunk, err := range chunks {
		if err != nil {
			return failed(err)
		}
		for _, candidate := range chunk.Candidates {
			r.Finish = string(candidate.FinishReason)
			for _, part := range candidate.Content.Parts {
				switch {
				case part.FunctionCall != nil:
					arguments, _ := json.Marshal(part.FunctionCall.Args)
					r.Calls = append(r.Calls, string(arguments))
				case part.Thought:
					r.Reasoning += part.Text
				default:
					r.Text += part.Text
				}
			}
		}
	}
	return r
}
