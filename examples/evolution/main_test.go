package main

func Example() {
	main()
	// Output:
	// release 1 wrote 500 cents, with no currency
	// release 2 wrote 70 cents in NOK
	// the pipeline read both: map[EUR:500 NOK:70]
	// release 3 wrote nothing: subject payments-value: serde setup: The schema is incompatible with subject 'payments-value', whose level is BACKWARD: the new schema (reader) cannot read version 2 (writer): field Payment.cents: the reader's string cannot read the writer's long (TYPE_MISMATCH)
}
