package clients

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"

	"github.com/anthropics/anthropic-sdk-go/v2"
	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/service/bedrockruntime"
	"github.com/aws/aws-sdk-go-v2/service/bedrockruntime/types"

	"agent-sidecar/internal/testkit/fakeaws"
)

// modelID is an ARN, since its colons and slash are where signatures go wrong.
const modelID = "arn:aws:bedrock:eu-west-1:123456789012:inference-profile/eu.anthropic.claude-opus-5-v1:0"

// bedrock returns a client that signs as fakeaws.Dummy. With no URL, it takes all from the environment.
func bedrock(client *http.Client, c Call) *bedrockruntime.Client {
	if c.URL == "" {
		settings, err := config.LoadDefaultConfig(context.Background(), config.WithRetryMaxAttempts(1+c.Retries))
		if err != nil {
			panic(err)
		}
		return bedrockruntime.NewFromConfig(settings)
	}
	account := fakeaws.Dummy()
	return bedrockruntime.New(bedrockruntime.Options{
		BaseEndpoint: &c.URL, Region: account.Region, HTTPClient: client, RetryMaxAttempts: 1 + c.Retries,
		Credentials: aws.CredentialsProviderFunc(func(context.Context) (aws.Credentials, error) {
			return aws.Credentials{AccessKeyID: account.KeyID, SecretAccessKey: account.Secret, SessionToken: account.SessionToken}, nil
		}),
	})
}

func askInvoke(ctx context.Context, client *http.Client, c Call) Result {
	body := fmt.Appendf(nil, `{"anthropic_version":"bedrock-2023-05-31","max_tokens":4096,"messages":[{"role":"user","content":%q}]}`, c.Prompt)
	message := new(anthropic.Message)
	if c.Unary {
		out, err := bedrock(client, c).InvokeModel(ctx, &bedrockruntime.InvokeModelInput{ModelId: new(modelID), Body: body})
		if err != nil {
			return failed(err)
		}
		return fromMessage(message, json.Unmarshal(out.Body, message))
	}
	out, err := bedrock(client, c).InvokeModelWithResponseStream(ctx, &bedrockruntime.InvokeModelWithResponseStreamInput{ModelId: new(modelID), Body: body})
	if err != nil {
		return failed(err)
	}
	stream := out.GetStream()
	defer stream.Close()
	for event := range stream.Events() {
		if chunk, ok := event.(*types.ResponseStreamMemberChunk); ok {
			var inner anthropic.MessageStreamEventUnion
			if err := errors.Join(json.Unmarshal(chunk.Value.Bytes, &inner), message.Accumulate(inner)); err != nil {
				return failed(err)
			}
		}
	}
	return fromMessage(message, stream.Err())
}

func askConverse(ctx context.Context, client *http.Client, c Call) (r Result) {
	messages := []types.Message{{Role: types.ConversationRoleUser, Content: []types.ContentBlock{&types.ContentBlockMemberText{Value: c.Prompt}}}}
	if c.Unary {
		return fromConverse(bedrock(client, c).Converse(ctx, &bedrockruntime.ConverseInput{ModelId: new(modelID), Messages: messages}))
	}
	out, err := bedrock(client, c).ConverseStream(ctx, &bedrockruntime.ConverseStreamInput{ModelId: new(modelID), Messages: messages})
	if err != nil {
		return failed(err)
	}
	stream := out.GetStream()
	defer stream.Close()
	for event := range stream.Events() {
		switch event := event.(type) {
		case *types.ConverseStreamOutputMemberContentBlockStart:
			r.Calls = append(r.Calls, "")
		case *types.ConverseStreamOutputMemberContentBlockDelta:
			r.add(event.Value.Delta)
		case *types.ConverseStreamOutputMemberMessageStop:
			r.Finish = string(event.Value.StopReason)
		}
	}
	if err := stream.Err(); err != nil {
		return failed(err)
	}
	return r
}

func (r *Result) add(delta types.ContentBlockDelta) {
	switch delta := delta.(type) {
	case *types.ContentBlockDeltaMemberText:
		r.Text += delta.Value
	case *types.ContentBlockDeltaMemberToolUse:
		r.Calls[len(r.Calls)-1] += *delta.Value.Input
	case *types.ContentBlockDeltaMemberReasoningContent:
		if text, ok := delta.Value.(*types.ReasoningContentBlockDeltaMemberText); ok {
			r.Reasoning += text.Value
		}
	}
}

func fromConverse(out *bedrockruntime.ConverseOutput, err error) (r Result) {
	if err != nil {
		return failed(err)
	}
	message, ok := out.Output.(*types.ConverseOutputMemberMessage)
	if !ok {
		return r
	}
	for _, block := range message.Value.Content {
		switch block := block.(type) {
		case *types.ContentBlockMemberText:
			r.Text += block.Value
		case *types.ContentBlockMemberToolUse:
			var input map[string]string // whose keys are marshalled in order
			if err := block.Value.Input.UnmarshalSmithyDocument(&input); err != nil {
				return failed(err)
			}
			arguments, _ := json.Marshal(input)
			r.Calls = append(r.Calls, string(arguments))
		}
	}
	r.Finish = string(out.StopReason)
	return r
}
