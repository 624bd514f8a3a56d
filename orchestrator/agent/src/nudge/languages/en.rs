use super::Language;

pub(super) const ENGLISH: Language = Language {
    words: &[
        (
            "adverb",
            "now just first then next also still quickly simply actually immediately briefly carefully
             currently definitely certainly probably really finally instead therefore manually quick
             go_ahead_and have_to need_to try_to try_and attempt_to proceed_to (?:start|begin)_by",
        ),
        ("adverbs", "(?:_{adverb},?)*"),
        (
            "will",
            "i'll i_will i_shall i(?:'m|_am){adverbs}_(?:going_to|about_to|gonna) let_me lemme allow_me_to
             i'd_better",
        ),
        ("may", "i{adverbs}_(?:need_to|have_to|should|must|want_to|plan_to|intend_to) i'd_like_to"),
        ("we", "let's let_us we'll we_will we(?:'re|_are)_going_to"),
        // Stems, to take an ending.
        (
            "probe",
            "(?:double-)?check search look(?:ing)?_(?:up|at|into|for|in|through|(?:it|that|this)_up)
             inspect examin verify confirm investigat quer(?:y|ie) fetch retriev grepp? scann? brows read
             open list (?:re-?)?runn? execut retry test debugg? download pull dig(?:ging)?_in(?:to)? explor
             locat find_out see_(?:what|if|whether|which|how|where|why)
             tak(?:e|ing)_a_(?:closer_|quick_)?look try(?:ing)?_(?:again|another|a_different)
             kick(?:ing)?_off invok (?:re)?install restart trac view peek profil reproduc validat compar
             understand figur(?:e|ing)_out (?:re)?check",
        ),
        (
            "work",
            "(?:re)?writ (?:re)?creat updat edit fix patch add remov delet renam mov cop(?:y|ie) sav apply
             (?:re)?build compil deploy commit(?:ting)? push clon (?:re)?load (?:re)?generat implement
             modify refactor replac (?:re)?calculat (?:re)?comput convert extract pars send book call us
             gett? find sett?(?:ing)?_up start launch analy[sz] review plott? count try mak chang wir
             switch grabb? process clean merg revert restor configur migrat upload export import format
             sort cancel schedul proceed continu begin do see hav(?:e|ing)_a_look gather collect scrap
             work_(?:on|out) mak(?:e|ing)_sure get_(?:right_)?on ask_the stop print insert split filter
             translat",
        ),
        ("act", "{probe} {work}"),
        (
            "seek",
            "search check fetch retriev query look(?:ing)?_(?:up|into|for) download inspect verify scann?",
        ),
        (
            "speak",
            "know explain clarify summari[sz]e recap rephrase reiterate elaborate illustrate describe
             outline say tell answer respond reply mention note point_out stress emphasi[sz]e admit confess
             add_that apologi[sz]e repeat_that put_it give_you show_you offer suggest recommend share
             provide present (?:walk|take|guide|talk)_you break_(?:it|this|that)_down
             ask_(?:you|a|one|again) introduce help assist think guess bet assume allow_it look_forward
             (?:\\w+)_you_(?:as|to|know|with) spare flag warn caution insist disagree push_back
             correct_(?:something|myself|you) suppose consider treat interpret call_(?:it_a|you)
             take_(?:that|it|this|your)_as",
        ),
        (
            "stay",
            "not never always (?:be|keep)_(?:\\w*[a-fh-z]|waiting|watching|thinking|willing|everything)
             have_(?:more|a_better|no) do_(?:my|better) remember forget bear wait monitor watch round
             (?:update|adjust)_my stop_(?:here|there|now|for|at|\\w+ing) pause hold leave let stay remain
             stand stick refrain avoid decline refuse pass defer skip miss love enjoy hope trust agree
             respect learn improve go_with pick choose make_a_note (?:make|be)_sure_(?:to|i|you|not)
             see_you talk chat get_back report_back follow_up update_you notify remind end conclude
             close_(?:with|by) wrap_up sign_off happily gladly need_(?:[a-su-z]\\w*|t[a-np-z]\\w*|to_know)
             take_(?:note|care_to)",
        ),
        (
            "finite",
            "is are was were has have had should will would can could may might must does did won't doesn't
             isn't works takes gives makes helps keeps means shows prints returns took gave made \\w+ed",
        ),
        ("particle", "up out down off over through into in on at to for with against together"),
        ("thing", "the a an it them this that these those both each every all some another what how which"),
        ("cue", "ok okay alright so now next first then and great good sure right perfect finally"),
    ],
    intent: &[
        r"\b(?:{will}|i{adverbs} (?:need|have) to){adverbs} (?:(?:be|keep) )?{act}(?:e|ing)?\b",
        // A verb that is not listed needs a thing to act on, or a word that makes it the next step.
        r"\b(?:{will}|i{adverbs} (?:need|have) to){adverbs} \w+(?:-\w+)? (?:{particle} )?(?:{thing}\b|§)",
        r"\b{will}{adverbs} \w.*\b(?:now|next|first|again|instead|right away)\b",
        r"\b(?:now|next|first),? {will} \w|\b{will} (?:now|first|quickly|go ahead|start by|begin by) \w",
        r"\b{may}{adverbs} {act}e?\b",
        // `talk` has taken out "Let me help".
        r"¤ (?:you )?(?:to )?(?:{seek}e?|run|calculate|compute|find)\b",
        r"\b{we}{adverbs} {probe}(?:e|ing)?\b",
        r"\b(?:now|next|first),? (?:let's|we(?:'ll| will| need to)){adverbs} {work}(?:e|ing)?\b",
        r"\blet's{adverbs} {work}(?:e|ing)? (?:the|this|that|it|them|our|§)",
        r"\bwe{adverbs} need to {probe}e?\b",
        r"\bi(?:'m| am){adverbs} {seek}(?:ing)?\b",
        r"\bi(?:'m| am) (?:now|currently) {act}(?:ing)?\b|\bi(?:'m| am) {act}(?:ing)?\b.*(?: now\b|\.\.\.$)",
        // With no subject, the sentence must say that it is happening now.
        r"(?:^|, )(?:{act}ing\b|\w\w\w+ing {thing}\b).*(?:\.\.\.|\b(?:now|next|again)[.!:]?)$",
        r"^(?:{cue},? )*(?:now|next|first),? {act}ing\b[^,]*$",
        r"^(?:looking (?:up|into|for|at)|kicking off|digging|taking a look|working on)\b.*(?:\.\.\.|\bnow[.!]?)$",
        r"^(?:trying (?:again|once more)|retrying|(?:proceeding|continuing) (?:to|with)|starting with step)\b",
        r"^(?:{cue},? )*(?:(?:it's )?time|now) to {act}e?\b",
        r"\bmy (?:plan|next step|first step) (?:is|will be) to \w",
        r"\b(?:moment|second|sec|minute|wait|hold on|hang on|bear with me),? (?:please )?(?:while|as) i \w",
        r"\bgive me a (?:moment|second|sec|minute)\b",
        r"^(?:{cue},? )*(?:just a|one) (?:moment|second|sec)(?:,? please)?[.!]*$",
        r"^(?:{cue},? )*(?:moving on to|going ahead|next up|on to the)\b",
        r"^(?:re-?running|retrying|checking|searching)[.!]*$",
        r"\b(?:moment|second|sec|hold on), {act}ing\b",
        // A note to itself, as reasoning models write them.
        r"^(?:{cue},? )*(?:need to|have to|must|should|going to|gonna|about to|will){adverbs} (?:{probe}e?|call|use|compute|calculate)\b",
        r"(?:\bi can help|¤).*\bby{adverbs} (?:{probe}|{seek}|call|calculat|comput)ing\b",
    ],
    talk: &[
        r"^\w+ing\b[^,]* {finite}\b.*[^.]\.?$",
        // The intent only describes the subject: "The flag I need to use is --all."
        r"^(?:{cue},? )*(?:the|that|one|every|any|all|what|everything)(?: \w+){0,4} (?:{will}|{may}){adverbs}(?: (?:[^d ]|d[^o]|do\w)\S*){1,4} (?:is|are|was|were|lives|isn't|aren't)\b.*",
        r"\b(?:{will}|{may}|{we}){adverbs} (?:{speak}(?:ing)?|{stay})\b",
        r"\b(?:{we}|i'm|i am) (?:get(?:ting)? started|open to|looking forward|make it|checking in|call)\b",
        r"\b(?:not|n't) (?:think|sure|believe|know)(?: that| if| whether)? (?:{will}|{may})",
        r"\b(?:do|did|can|would|will|should|said|says|wrote|means|told \w+)(?: that)? (?:{will}|{may})",
        r"\b(?:won't|not|n't|doesn't|don't) let me\b",
    ],
    not_now: &[
        r"(?:^|[,;(] ?|\b(?:but|or|so) )(?:if|unless|provided|assuming|as long as|once|when|whenever|as soon as|should you|otherwise)\b",
        r"\bif (?:you(?:'d|'re| want| like| need| can| could| prefer| wish| do| agree| approve)|needed|necessary|so)\b",
        r"\b(?:once|when|whenever|as soon as|after|until) (?:you|i (?:hear|receive))\b",
        r"\b(?:with|on|upon|pending|after) your (?:\w+ )?(?:permission|approval|confirmation|go-ahead|ok|word)\b",
        r"\b(?:from (?:now|here) on|going forward|in (?:the )?future|next time|from this point|as needed)\b",
        r"\b(?:for the rest of|in (?:all )?(?:my|future) (?:answers|replies|responses)|every time|each time)\b",
        r"\b(?:later|someday|(?:next|following|later) (?:chapter|section|lesson|part|post|article))\b",
        r"(?:^|\b(?:it|them|that|this|you|again|back|up) )(?:tomorrow|tonight|next week)(?:[ ,.!]|$)",
        r"\b(?:by|on) \w+day[.!]*$",
        r"\b(?:but|though|however,?) (?:i|there)(?: can't| cannot| don't| do not|'m (?:not|un)| am (?:not|un)| is no)",
        r"\b(?:for|in) (?:this|the|my) (?:example|answer|explanation)\b",
        r"^(?:(?:please |just )?{act}e?|you (?:can|could|may))\b.*\b(?:and|then) (?:i|we)(?:'ll| will)\b",
        r"\b(?:which (?:gives|is|equals|makes|yields|comes to)|giving|to get|equals|(?:answer|result) is) (?:us )?[-$]?[0-9]",
        r"^(?:since|because|although|for example|for instance|imagine|suppose)\b.*\bwe'll\b",
        r"^(?:today|this (?:week|month|year)|in case)\b",
        r"\b(?:anything (?:unusual|else|new|you)|anytime|any time|whatever you|whichever)\b",
        r"\b(?:any day|personally|tone|jargon|emojis?|wording|concise|shorter|my (?:answers|replies|responses))\b",
    ],
    request: &[
        r"\blet me know\b|\bsay the word\b|\bfeel free\b",
        r"(?:^|[,;] |\b(?:please|just|so|and) )(?:tell|send|show|ping) me\b",
        r"\bgive me (?:the|your|an?y|more|an) ",
        r"(?:^|\b(?:please|just) )(?:share|paste|provide|upload|attach|specify|confirm|reply|choose|pick)\b",
        r"\b(?:could|can|would|do|will) you\b|\b(?:shall|should) i\b|\bwant me to\b",
        r"\bi(?:'ll| will)? need (?:you|(?:a few|some|more|the following) (?:more )?(?:info|detail|context)|to know)",
    ],
    aside: &[
        r"^(?:this|that|it|they) (?:will|should|may|might|way|won't take|shouldn't take|can take|could take)\b",
        r"^(?:that'll|this'll|it'll|hopefully|if (?:that|this|it|not|there|they)|once|then|after that|afterwards)\b",
        r"^(?:please )?(?:wait|hold on|hang (?:on|tight)|stand by|bear with me|stay tuned|here goes|here we go)\b",
        r"^(?:let's (?:get started|begin|start|go|see|do (?:it|this))|starting now|on it|be right back)[.!]*$",
        r"\b{will} (?:report back|get back to you|let you know (?:what|how|the|when|once)|be right back)",
        r"^(?:{cue},? )+{will} {speak}\b",
    ],
    plan: &[
        r"\bmy (?:plan|approach|next steps)(?: is| will be)?(?: as follows| to)?[:.]?$",
        r"\b(?:what|how|steps|things) (?:i'll|i will|i'm going to|i need to|i plan to) (?:do|take|proceed|approach)",
        r"\b(?:{will}|{may}){adverbs}(?: do the following| do (?:this|that|it)| proceed| follow these| take these)?:$",
        r"\b{will}{adverbs} (?:do|proceed|tackle|approach|handle|work)\b.*(?:steps|follows|following|order|stages).*:$",
        r"\b{will}{adverbs} (?:check|search|inspect|verify|investigate|run|fetch|look (?:up|into|for))\b.*following.*:$",
        r"^(?:here's the |here is the |the )?plan:?\n(?:{seek}e?|run|use|call|load|compute)\b",
    ],
    quotation: &[
        r"\b(?:translat\w+|english|examples?|sentences?|phrases?|repl(?:y|ies)|draft|(?:a|your) message|caption)\b.{0,40}:$",
        r"\b(?:say|says|said|wrote|reads|quote|corrected|rewritten|lyrics|affirmations|goals|resolutions)\b.{0,20}:$",
    ],
    recital: &[
        r"\b(?:here(?:'s| is| are)|below is) (?:a|an|your|some)\b.*:$",
        r"\byou (?:can|could|might) (?:paste|send|say|write|reply)\b.*:$|^dear \w",
    ],
    run: &[r"\b{will}{adverbs} (?:re-?run|run|execute|call|invoke)\b"],
    shows_subject: true,
};
