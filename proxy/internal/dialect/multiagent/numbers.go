package multiagent

// The field numbers of the package warp.multi_agent.v1 that the sidecar needs.

// Request, and what is in it.
const (
	requestTaskContext = 1
	requestInput       = 2
	requestSettings    = 3
	requestMetadata    = 4

	taskContextTasks = 1

	inputContext            = 1
	inputOldResult          = 3
	inputAutoCodeDiff       = 5
	inputUserInputs         = 6
	inputResume             = 7
	inputPassiveSuggestions = 9

	userInputsList  = 1
	userInputResult = 2

	contextTime          = 4
	contextShellCommands = 5
	contextSelectedText  = 6
	contextImages        = 7
	contextFiles         = 9
	timeSeconds          = 1
	timeNanos            = 2

	settingsModelConfig = 1
	modelConfigBase     = 1

	metadataConversation = 1
	metadataLogging      = 2
	metadataForkedFrom   = 4
	entryKey             = 1
	entryValue           = 2
	valueString          = 3
	valueBool            = 4
)

// ResponseEvent, and what is in it.
const (
	eventInit     = 1
	eventActions  = 2
	eventFinished = 3

	initConversation = 1
	initRequest      = 2
	initRun          = 3

	actionsList = 1

	finishedOther         = 1
	finishedDone          = 2
	finishedMaxTokens     = 3
	finishedQuota         = 4
	finishedContextWindow = 5
	finishedUnavailable   = 6
	finishedInternalError = 7
	finishedInvalidKey    = 12
	internalErrorMessage  = 1
)

// ClientAction, and what is in it.
const (
	actionCreateTask  = 1
	actionAddMessages = 3
	actionUpdate      = 4
	actionAppend      = 5
	actionSuggestions = 6
	actionSummary     = 7
	actionDescription = 8
	actionBegin       = 9
	actionCommit      = 10
	actionRollback    = 11
	actionServerData  = 13
	actionMove        = 14

	createdTask = 1

	// For actionAddMessages, actionDescription and actionServerData.
	targetTask  = 1
	targetValue = 2

	// For actionUpdate and actionAppend.
	patchMessage = 1
	patchMask    = 2
	patchTask    = 3
	maskPaths    = 1

	moveSource       = 1
	moveNewTask      = 2
	moveFirst        = 3
	moveLast         = 4
	moveCount        = 5
	moveReplacements = 6
)

// Task and Message, and what is in them.
const (
	taskID           = 1
	taskDescription  = 2
	taskDependencies = 3
	taskMessages     = 5
	taskServerData   = 8
	dependencyParent = 1

	messageID             = 1
	messageOutput         = 3
	messageCall           = 4
	messageResult         = 5
	messageTodos          = 10
	messageTask           = 11
	messageReasoning      = 15
	messageSummarization  = 16
	messageCodeReview     = 17
	messageReviewComments = 18
	messageWebSearch      = 19
	messageWebFetch       = 20
	messageArtifact       = 22
	outputText            = 1

	callID         = 1 // of a call, and of its result
	callServer     = 4 // likewise
	callSubagent   = 19
	resultSubagent = 23
	subagentTask   = 1
)
