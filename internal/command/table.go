package command

import "slices"

// table holds every core command of Redis 6.2 to 8.8 and of Valkey 9. A row is a
// name, an arity, flags and where the keys are.
var table = slices.Concat(dataCommands, serverCommands)

// grow marks a write that may need more memory.
const grow = Write | DenyOOM

// Where commands keep their keys.
var (
	oneKey           = []keyRule{span(1, 1, 1)}
	twoKeys          = []keyRule{span(1, 2, 1)}
	allKeys          = []keyRule{span(1, -1, 1)}
	allButLast       = []keyRule{span(1, -2, 1)}
	pairs            = []keyRule{span(1, -1, 2)}
	keyAfterWord     = []keyRule{span(2, 2, 1)}
	allAfterWord     = []keyRule{span(2, -1, 1)}
	countedKeys      = []keyRule{counted(1, 1)}
	countedPairs     = []keyRule{counted(1, 2)}
	countedAfterWord = []keyRule{counted(2, 1)}
	keyThenCounted   = []keyRule{span(1, 1, 1), counted(2, 1)}
	sortOptions      = []keyRule{span(1, 1, 1), {form: formSort, at: 2}}
	radiusOptions    = []keyRule{span(1, 1, 1), {form: formGeo, at: 6}}
	memberOptions    = []keyRule{span(1, 1, 1), {form: formGeo, at: 5}}
	streamOptions    = []keyRule{{form: formStreams, at: 1}}
	stralgoOptions   = []keyRule{{form: formStralgo, at: 2}}
)
