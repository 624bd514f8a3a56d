use super::Language;

pub(super) const GERMAN: Language = Language {
    words: &[
        // Stems. A separable prefix comes at the end of the clause, or before the infinitive.
        (
            "probe",
            "(?:durch|unter)?such (?:über)?prüf schau recherchier kontrollier check öffn les lad ruf führ
             start test (?:be)?rechn analysier ermittl? ermittel installier versuch probier hol verifizier
             durchforst",
        ),
        (
            "work",
            "erstell schreib änder? aktualisier korrigier beheb pass füg entfern lösch speicher? leg
             verwend nutz benutz bau kompilier generier ersetz send schick buch mach seh werf frag list
             bearbeit implementier",
        ),
        ("act", "{probe} {work}"),
        ("prefix", "nach an aus ab auf herunter hinzu durch ein um"),
        (
            "now",
            "jetzt nun gleich sofort kurz schnell zuerst zunächst erst erstmal mal als_nächstes erneut
             nochmal noch_einmal moment augenblick eben direkt tool werkzeug",
        ),
        ("thing", "de[nr] die das es eine?n? diese[nrs]? alle"),
        ("will", "ich_werde werde_ich lass_mich lassen_sie_mich"),
        (
            "speak",
            "nicht nie niemals kein\\w* wissen erklären erläutern zusammenfassen sagen antworten
             beantworten sein merken behalten berücksichtigen beachten achten warten helfen zugeben
             gestehen ablehnen annehmen ausgehen bleiben vermeiden zeigen bestes denken aufhören überlassen
             vermissen klarstellen ansprechen nennen geben",
        ),
    ],
    intent: &[
        r"\b{will}\b.*\b(?:{prefix}?{act}e?n|(?:an|nach)sehen|{now}|{thing})\b",
        r"\b(?:ich (?:muss|sollte|möchte|will)|(?:muss|sollte|möchte) ich|wir (?:werden|müssen)|werden wir|lass uns|lassen sie uns)\b.* {prefix}?(?:{probe}e?n|(?:an|nach)sehen)\b",
        r"\b(?:ich muss|muss ich|lass uns)\b.* {prefix}?{work}e?n\b",
        r"\bich {probe}e\b|\b{probe}e ich\b",
        r"\b(?:ich (?:{work}|\w+ier)e|(?:{work}|\w+ier)e ich)\b.*\b(?:{now}|noch)\b",
        r"\b{now},? (?:ich {work}e|{work}e ich)\b",
        r"\b(?:ich (?:sehe|schlage|frage)|(?:sehe|schlage|frage) ich)\b.* (?:nach|an|ab)[.!:,]",
        r"\bich (?:beginne|fange|kümmere mich)\b",
        r"(?:^|[,;] |\b{now} )(?:schauen|sehen|prüfen|suchen|testen|führen|starten|öffnen|beginnen|fangen) wir\b",
        r"^(?:einen )?(?:moment|augenblick)(?:,? bitte)?[.!]*$",
        r"\bich (?:erstell|aktualisier|korrigier|beheb|änder|lösch|entfern|kompilier|generier|buch)e\b",
        r"^weiter mit\b",
    ],
    talk: &[
        r"\b{will}\b[^,;]*\b{speak}\b",
        r"\b(?:ich \w+e|\w+e ich)\b[^,;]* (?:nicht|nie|kein\w*|gerne?)\b",
        r"\bich (?:rechne (?:damit|mit)|lese daraus|schlage .*vor|sehe (?:jetzt|nun),)",
        r"\b(?:ich versuche|versuche ich),? (?:mich|es dir|das zu erklären)",
        r"\b(?:ich muss|muss ich)\b[^,]*\b{speak}\b",
    ],
    not_now: &[
        r"\b(?:wenn|falls|sobald|sofern|nachdem (?:du|sie)|bei bedarf|auf wunsch|ansonsten)\b",
        r"\b(?:ab (?:jetzt|sofort)|von nun an|in zukunft|zukünftig|künftig|nächste[sn] mal|immer|später|normalerweise)\b",
        r"\b(?:ergibt|ergebnis ist|macht) [0-9]",
        r"\bnächsten (?:kapitel|abschnitt|teil)\b",
        r"^(?:solltest|sollten|möchtest)\b",
        r"\b(?:hier|weil|in diesem beispiel|kürzer|meine antworten)\b",
        r"^(?:bitte )?{act}(?:e|en sie)? (?:de[nmr]|die|das|dein\w*|ihr\w*|bitte)\b.*\b(?:dann|danach|und)\b",
    ],
    request: &[
        r"\b(?:sag|gib|schick|schicke|sende|nenn|nenne|zeig|teile?|(?:sagen|geben|schicken|senden|nennen|teilen) sie) (?:es )?(?:mir|bescheid|einfach)\b",
        r"\blass(?:en sie)? (?:es )?mich (?:es |bitte |gerne? )?wissen\b",
        r"\bbitte (?:bestätige|teile|sende|gib|nenne)",
    ],
    aside: &[
        r"^(?:das|dies) (?:kann|könnte|dauert|sollte|wird)\b",
        r"^(?:danach|dann|anschließend|bitte warten?|los geht's|ich melde mich|legen wir los)\b",
    ],
    plan: &[
        r"\bmein (?:plan|vorgehen)(?: ist| sieht so aus)?[:.]?$",
        r"\bso gehe ich vor",
        r"\bich gehe .*(?:so|wie folgt|folgendermaßen) vor",
        r"\bich werde(?: (?:folgendes|wie folgt|folgende schritte).*)?:$",
    ],
    quotation: &[
        r"\b(?:übersetzung|deutsch|beispiele?|beispielsatz|satz|sätze|entwurf|nachricht|sagen|sagte|schrieb)\b.{0,30}:$",
    ],
    recital: &[
        r"\bhier (?:ist|kommt) .*\b(?:entwurf|e-?mail|nachricht|brief|antwort|gedicht|geschichte)\b.*:$",
        r"^sehr geehrte",
    ],
    run: &[r"\b{will}\b.*\bausführen|\b(?:ich führe|führe ich)\b.*\baus\b"],
    shows_subject: true,
};
