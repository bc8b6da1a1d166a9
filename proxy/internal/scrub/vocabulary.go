package scrub

import "strings"

// vocabulary holds the words that providers' error messages are made of. A
// large prompt holds nearly every English word, so without this list nothing
// of a message would be left.
const vocabulary = " a about access account after again all allowed already an and api are argument arguments array as assistant at " +
	"authentication authorization available backend bad balance be been before being beta billing block blocks body bound busy but by " +
	"cache call calls can cannot capacity check choice closed code completion configuration connect connection contact content context " +
	"control conversation could credentials credit credits current currently daily day deadline demand denied details different disabled " +
	"do does down due during empty end endpoint enforced engine error errors exceed exceeded exceeds exhausted exist expected expired " +
	"extra failed failure field filter for forbidden format found from function gateway generation had has have header healthy high " +
	"however http i id in incorrect input inputs insufficient internal invalid is it item json key large later length limit limited " +
	"limits load long low many max maximum may message messages min minimum minute missing model models more ms must name no non not " +
	"number object occurred of on one only or organization out output overloaded parameter payment per permission permitted plan " +
	"please policy precondition prefill processing project prompt provide provided provider quota rate reached reasoning reduce refused request " +
	"requested requests required requires reset resource response result retry role rpm s safety schema second seconds server servers " +
	"service should signature size slow sorry spend status stream string support supported system t temperature temporarily text than " +
	"that the there thinking this time timed timeout to token tokens too tool tools tpm try type unable unauthenticated unauthorized " +
	"unavailable unexpected unknown unsupported upstream url usage use used user valid validation value version wait was were when " +
	"which while window with without would x you your "

func common(word string) bool {
	return strings.Contains(vocabulary, " "+strings.ToLower(word)+" ")
}
